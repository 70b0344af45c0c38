"""Running a valuation's method again, on a game that answers only from the valuation's record."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from flce.audit.verify.checks import Check, checked, differences
from flce.core.errors import InputError
from flce.core.game import Game, Profiles
from flce.core.valuation import Valuation
from flce.estimators.catalogue import METHODS
from flce.games.metered import coalition_keys
from flce.valuing.repeats import average
from flce.valuing.runner import MethodRunner
from flce.valuing.settings import Settings

READ_PROFILES = ("subsampled-shapley", "surrogate-shapley", "surrogate-least-core")
SOLVED = ("least-core", "nucleolus", "mc-least-core", *READ_PROFILES)
"""Methods whose last digits depend on a solver or a fit, and so on the machine."""
RECOMPUTED = ("contributions", "intervals", "ranks", "grand_utility", "empty_utility", "evaluations")


class NotRecorded(InputError):
    """A method asked for a coalition that the record does not hold."""


class RecordGame(Game):
    """The utilities of one repeat and, under gradient reuse, of one round."""

    def __init__(
        self,
        valuation: Valuation,
        repeat: int = 0,
        round_: int | None = None,
        profiles: Profiles | None = None,
    ) -> None:
        super().__init__(valuation.contributions)
        record = valuation.record
        rows = record.columns["repeat"] == repeat
        if round_ is not None:
            rows &= record.columns["round"] == round_
        self.coalitions, self._profiles = record.coalitions[rows], profiles
        utilities = record.columns["utility"][rows].tolist()
        self._utilities = dict(zip(coalition_keys(self.coalitions), utilities, strict=True))

    @cached_property
    def profiles(self) -> Profiles | None:
        return self._profiles

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        utilities = [self._utilities.get(key) for key in coalition_keys(coalitions)]
        if None in utilities:
            members = ", ".join(self.members(coalitions[utilities.index(None)]))
            raise NotRecorded(f"The method asks for the coalition {{{members}}}, which the record lacks.")
        return np.array(utilities, dtype=float)


def check_contributions(valuation: Valuation, profiles: Profiles | None) -> list[Check]:
    """Recompute what the valuation states from its utilities, with its own method, options and seed."""
    name, method = "Contributions", valuation.method
    if method not in METHODS:
        return [checked(name, "Not recomputed.", [f"{method!r} is not a method of this version of flce."])]
    try:
        with quietly():
            if "round" in valuation.record.columns:
                from flce.audit.verify.replay_rounds import check_rounds

                return check_rounds(valuation)
            runs = [
                rerun(valuation, RecordGame(valuation, repeat, profiles=profiles), repeat)
                for repeat in range(count_repeats(valuation))
            ]
            again = average(runs)
    except InputError as error:
        lacks = method in READ_PROFILES and profiles is None and "rows" in valuation.data
        hint = " It also reads the clients' profiles, which are not stored: give the data." * lacks
        return [checked(name, f"{method} could not be replayed.", [f"{error}{hint}"])]
    rows = len(valuation.record.coalitions)
    problems = [
        *compare(valuation, again),
        *differences("The count of rows in utilities.parquet", rows, len(again.record.coalitions)),
    ]
    what = "contributions and intervals" if valuation.intervals else "contributions"
    return [checked(name, f"Replayed {method} on {rows:,} logged utilities, for the {what}.", problems)]


def rerun(valuation: Valuation, source: Any, repeat: int, **options: Any) -> Valuation:
    """Value a stand-in for the game or the history as one repeat of the valuation did."""
    logged = valuation.settings
    options = {**logged["method_options"], **options}
    runner = MethodRunner(source, sampling(valuation, repeat))
    runner.source.clients = tuple(valuation.contributions)  # The order in which results come back.
    return runner.value(valuation.method, budget=logged["budget"], options=options)


def sampling(valuation: Valuation, repeat: int) -> Settings:
    """Return settings with the seed that one repeat's sampler had."""
    logged = valuation.settings
    return Settings.parse({"seed": logged.get("sampling_seed", logged["seed"])}).for_repeat(repeat)


def compare(stated: Valuation, again: Valuation) -> Iterator[str]:
    """Name the figures of a valuation that differ from those of its replay."""
    facts = {name: stated.diagnostics.get(name) for name in again.diagnostics}
    yield from compare_fields(stated, {name: getattr(again, name) for name in RECOMPUTED})
    yield from differences("valuation.json: diagnostics", facts, again.diagnostics, 1e3 * tolerance(stated))
    yield from compare_fields(
        stated, {"by_round": again.record.by_round, "by_repeat": again.record.by_repeat}
    )


def compare_fields(stated: Valuation, expected: Mapping[str, Any]) -> Iterator[str]:
    for name, value in expected.items():
        found = getattr(stated if hasattr(stated, name) else stated.record, name)
        yield from differences(f"valuation.json: {name}", found, value, tolerance(stated))


def tolerance(valuation: Valuation) -> float:
    """Return the gap that rounding on another machine can explain."""
    utilities = valuation.record.columns["utility"]
    scale = float(np.abs(utilities[np.isfinite(utilities)]).max(initial=0))
    return scale * (1e-7 if valuation.method in SOLVED else 1e-12)


def count_repeats(valuation: Valuation) -> int:
    """Return the number of repeats, which the settings and the record must agree on."""
    held, stated = len(np.unique(valuation.record.columns["repeat"])), valuation.settings["repeats"]
    if held != stated:
        raise InputError(f"The settings state {stated} repeats, but the record holds {held}.")
    return held


@contextmanager
def quietly() -> Iterator[None]:
    """Keep a replayed method's advice from users, who did not ask to run it."""
    log = logging.getLogger("flce")

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)
