"""Valuing equal shards of the rows, and adding their values up for the clients whose rows they hold."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flce.core.progress import Progress
from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import RULES, Valuation
from flce.estimators.method import Method
from flce.estimators.sampling.intervals import exact, summarise
from flce.estimators.sampling.shards import USUAL_PER_SHARD, fit_sums
from flce.sources.open import open_source
from flce.sources.shards import KEEP_REPEATS, cut_into_shards
from flce.sources.source import Source
from flce.training.settings import MOST_LOCAL_EPOCHS
from flce.valuing.one_run import run_once

NOTABLE_REPEATS = 0.02
"""A warning is given if more than this share of the rows does not count."""
MOST_PASSES = 4
"""A shard trains for at most so many times the clients' own epochs."""
log = logging.getLogger("flce")


class Shards:
    """A source's rows, cut into shards. The shards are the clients of `source`."""

    def __init__(
        self, whole: Source, progress: Progress, options: Mapping[str, Any], rules: int = RULES
    ) -> None:
        shard_rows, keep_repeats = options["shard_rows"], options["keep_repeats"]
        clients, self.ownership = cut_into_shards(whole, shard_rows, keep_repeats, rules)
        self._whole, settings = whole, whole.settings.replace(owners={}, dealt_folds=None, absent=None)
        if "local_epochs" in whole.applies:
            epochs = shard_epochs(settings.local_epochs, self.ownership, whole.names)
            settings = settings.replace(local_epochs=epochs)
        self.source = open_source(clients, settings, progress, whole.scheduler, keeps_utility=True)

    def value(self, method: Method, budget: int | None, seed: int, *, in_detail: bool) -> Valuation:
        whole = self._whole
        least, most = (count * len(self.source.names) for count in USUAL_PER_SHARD)
        budget = budget or min(max(self.source.default_budget(), least), most)
        by_shard = run_once(self.source, method, budget, seed, in_detail=in_detail)
        valuation = add_up_shards(by_shard, self.ownership, whole.names)
        valuation.settings.update(owners=whole.settings.owners, dealt_folds=whole.settings.dealt_folds)
        if "local_epochs" in valuation.settings:
            valuation.diagnostics["shard_epochs"] = self.source.settings.local_epochs
            valuation.settings["local_epochs"] = whole.settings.local_epochs
        if whole.why_utility:
            valuation.diagnostics["default_utility"] = whole.why_utility
        return replace(valuation, data=whole.describe())


def shard_epochs(local_epochs: int, ownership: ShardOwnership, clients: Sequence[str]) -> int:
    """Return the epochs with which a shard takes the largest client's steps, up to `MOST_PASSES` times more.

    With the clients' own epochs, small shards learn too little, and their values are mostly noise.
    """
    passes = round(float(ownership.held(clients).sum(axis=1).max()) / ownership.shard_rows)
    return min(local_epochs * min(max(passes, 1), MOST_PASSES), MOST_LOCAL_EPOCHS)


def add_up_shards(by_shard: Valuation, ownership: ShardOwnership, clients: Sequence[str]) -> Valuation:
    """Give each client its shards' figures. The record stays that of the shards."""
    matrix, record = ownership.matrix(clients), by_shard.record

    def added(figures: Mapping[str, float]) -> dict[str, float]:
        sums = matrix @ [figures[shard] for shard in ownership.rows]
        return dict(zip(clients, sums.tolist(), strict=True))

    def tables(parts: Mapping[str, Mapping[str, float]] | None) -> dict[str, dict[str, float]] | None:
        return None if parts is None else {name: added(figures) for name, figures in parts.items()}

    contributions = added(by_shard.contributions)
    values = np.array([*contributions.values()])
    if by_shard.diagnostics["exact"]:
        estimate = exact(values)
    else:
        filled = record.coalitions.any(axis=1)
        gains = record.columns["utility"][filled] - by_shard.empty_utility
        estimate = summarise(values, fit_sums(record.coalitions[filled], gains, matrix)[1])
    assert estimate.intervals is not None
    if noise := record.test_noise:
        noise = replace(noise, deviations=np.vstack([matrix @ noise.deviations[:-1], noise.deviations[-1]]))
    facts = {"shards": len(ownership.rows), "shard_rows": ownership.shard_rows}
    return replace(
        by_shard,
        contributions=contributions,
        intervals=dict(zip(clients, map(tuple, estimate.intervals.tolist()), strict=True)),
        by_site=tables(by_shard.by_site),
        by_class=tables(by_shard.by_class),
        slices=tables(by_shard.slices),
        diagnostics={**by_shard.diagnostics, **estimate.diagnostics, **facts},
        record=replace(record, test_noise=noise, ownership=ownership),
    )


def explain_shards(valuation: Valuation, n_folds: int) -> None:
    """Say how the rows were cut, and whose pay that affects in ways that may surprise."""
    if (ownership := valuation.record.ownership) is None:
        return
    log.info("The rows were cut into %d shards of %s.", len(ownership.rows), f"{ownership.shard_rows:,}")
    given = {name: rows * ((n_folds - 1) / n_folds or 1) for name, rows in valuation.data["rows"].items()}
    lost = dict(zip(given, np.rint([*given.values()] - ownership.held([*given]).sum(axis=1)), strict=True))
    if sum(lost.values()) > NOTABLE_REPEATS * sum(given.values()):
        most = max(lost, key=lambda client: lost[client])
        log.warning(
            "%s rows do not count, since they equal other rows or test rows; %s of them are with %r. If "
            "different cases often have equal rows, add %s.",
            *(f"{sum(lost.values()):,.0f}", f"{lost[most]:,.0f}", most, KEEP_REPEATS),
        )
    if (together := max(map(len, ownership.rows.values()))) > 1:
        log.warning(
            "%d clients have less than half a shard each, so they are valued together and paid alike for "
            "each row. To tell them apart, lower --method-option shard_rows=%d.",
            *(together, ownership.shard_rows),
        )
