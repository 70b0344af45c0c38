"""Running a valuation's method again, on a game that answers only from the valuation's record."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from flce.audit.verify.checks import differences
from flce.core.errors import InputError
from flce.core.game import Profiles
from flce.core.owners import Owners
from flce.core.valuation import SITE_COLUMN, Valuation
from flce.estimators.catalogue import built_in_methods, find_method
from flce.estimators.method import Method
from flce.estimators.response import KnownGame
from flce.estimators.traits import Traits, traits_of
from flce.settings import Settings
from flce.sources.open import open_source
from flce.valuing.one_run import run_once
from flce.valuing.shards import add_up_shards
from flce.valuing.uncertainty.intervals import with_uncertainty

FIGURES = ("contributions", "intervals", "ranks", "grand_utility", "empty_utility", "evaluations", "by_site")
"""The fields of a valuation that a replay computes again."""


class RecordGame(KnownGame):
    """The utilities of one repeat and, under gradient reuse, of one round."""

    def __init__(
        self,
        valuation: Valuation,
        repeat: int = 0,
        round_: int | None = None,
        profiles: Profiles | None = None,
    ) -> None:
        record = valuation.record
        rows = record.columns["repeat"] == repeat
        if round_ is not None:
            rows &= record.columns["round"] == round_
        super().__init__(valuation.players, record.coalitions[rows], record.columns["utility"][rows])
        self._sites = {
            name: column[rows] for name, column in record.columns.items() if name.startswith(SITE_COLUMN)
        }
        self.profiles, self.most_batches = profiles, valuation.settings.get("most_batches")

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        rows = self.rows(coalitions) if self._sites else []
        return {name: column[rows] for name, column in self._sites.items()}


def is_plug_in(valuation: Valuation) -> bool:
    """Say whether the method is a user's own, which verification runs only if the verifier names it."""
    return "method_source" in valuation.settings or valuation.method not in built_in_methods()


def traits(valuation: Valuation) -> Traits:
    """Return the traits of a built-in method. Those of a user's own are unknown without running its code."""
    return Traits(reads_profiles=True) if is_plug_in(valuation) else traits_of(find_method(valuation.method))


def rerun(valuation: Valuation, stand_in: Any, repeat: int, **options: Any) -> Valuation:
    """Value a stand-in for the game or the history as one repeat of the valuation did."""
    logged, ownership = valuation.settings, valuation.record.ownership
    method = Method(valuation.method, {**logged["method_options"], **options})
    source = open_source(stand_in, sampling(valuation, repeat))
    source = replace(source, owners=Owners({}, valuation.players))  # The order of the results.
    again = run_once(source, method, logged["budget"], source.settings.seed, in_detail=False)
    return add_up_shards(again, ownership, list(valuation.contributions)) if ownership else again


def sampling(valuation: Valuation, repeat: int) -> Settings:
    """Return settings with the seed that one repeat's sampler had."""
    logged = valuation.settings
    return Settings.parse({"seed": logged.get("sampling_seed", logged["seed"])}).for_repeat(repeat)


def compare(stated: Valuation, again: Valuation) -> Iterator[str]:
    """Name the figures of a valuation that differ from those of its replay."""
    if stated.uncertainty:  # The test rows' noise cannot be had from the utilities, so it is taken as stated.
        noise = replace(again.record, test_noise=stated.record.test_noise)
        again = replace(again, kind=stated.kind, record=noise, data=stated.data, test_set=stated.test_set)
        again = with_uncertainty(again)
        yield from _compare_uncertainty(stated, again)
    facts = {name: stated.diagnostics.get(name) for name in again.diagnostics}
    yield from compare_fields(stated, again, FIGURES, tolerance(stated))
    yield from differences("valuation.json: diagnostics", facts, again.diagnostics, 1e3 * tolerance(stated))
    yield from compare_fields(stated, again, ["by_round", "by_repeat"], tolerance(stated))


def _compare_uncertainty(stated: Valuation, again: Valuation) -> Iterator[str]:
    for name in ("shares", "gain", "precision"):
        found, expected = (dict(each.uncertainty or {}).get(name) for each in (stated, again))
        yield from differences(f"valuation.json: uncertainty[{name!r}]", found, expected, 1e-4)
    for name in ("by_class", "slices"):
        if table := getattr(stated, name):
            sums = {c: sum(parts.get(c, 0) for parts in table.values()) for c in again.contributions}
            place = f"valuation.json: the sum of {name}"
            yield from differences(place, sums, again.contributions, 1e3 * tolerance(stated))


def compare_fields(stated: Valuation, again: Valuation, names: Iterable[str], within: float) -> Iterator[str]:
    """Name the differences in some fields of two valuations, or of their records."""
    for name in names:
        found, expected = (getattr(v if hasattr(v, name) else v.record, name) for v in (stated, again))
        yield from differences(f"valuation.json: {name}", found, expected, within)


def tolerance(valuation: Valuation) -> float:
    """Return the gap that rounding on another machine can explain."""
    utilities = valuation.record.columns["utility"]
    scale = float(np.abs(utilities[np.isfinite(utilities)]).max(initial=0))
    return scale * (1e-12 if traits(valuation).linear else 1e-7)  # A solver's last digits vary by machine.


def count_repeats(valuation: Valuation) -> int:
    """Return the number of repeats, which the settings and the record must agree on."""
    held, stated = len(np.unique(valuation.record.columns["repeat"])), valuation.settings["repeats"]
    if not held and valuation.diagnostics.get("replayable") is False:  # The method played no game at all.
        held = 1 if valuation.record.by_repeat is None else len(valuation.record.by_repeat)
    if held != stated:
        raise InputError(f"The settings state {stated} repeats, but the record holds {held}.")
    return held
