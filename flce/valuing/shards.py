"""From a valuation of shards to one of the clients whose rows they hold."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import Valuation
from flce.data.split.shards import KEEP_REPEATS
from flce.estimators.sampling.intervals import exact, summarise
from flce.estimators.sampling.shards import margins_of_sums
from flce.training.settings import MOST_LOCAL_EPOCHS

NOTABLE_REPEATS = 0.02
"""A warning is given if more than this share of the rows does not count."""
MOST_PASSES = 4
log = logging.getLogger("flce")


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
        return dict(
            zip(clients, (matrix @ [figures[shard] for shard in ownership.rows]).tolist(), strict=True)
        )

    def tables(parts: Mapping[str, Mapping[str, float]] | None) -> dict[str, dict[str, float]] | None:
        return None if parts is None else {name: added(figures) for name, figures in parts.items()}

    contributions = added(by_shard.contributions)
    values = np.array([*contributions.values()])
    if by_shard.diagnostics["exact"]:
        estimate = exact(values)
    else:
        filled = record.coalitions.any(axis=1)
        gains = record.columns["utility"][filled] - by_shard.empty_utility
        estimate = summarise(values, margins_of_sums(record.coalitions[filled], gains, matrix))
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


def explain_shards(valuation: Valuation) -> None:
    """Say how the rows were cut, and whose pay that affects in ways that may surprise."""
    if (ownership := valuation.record.ownership) is None:
        return
    log.info("The rows were cut into %d shards of %s.", len(ownership.rows), f"{ownership.shard_rows:,}")
    given = valuation.data["rows"]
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
