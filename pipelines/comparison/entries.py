"""What a comparison found."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from flce.audit.payouts import shares_of
from flce.core.valuation import Valuation


@dataclass(frozen=True, eq=False)
class Attempt:
    """One method with one seed."""

    seed: int
    valuation: Valuation
    scores: dict[str, float]
    curves: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class MethodEntry:
    """The attempts of a method or a control. The first has the seed that `flce estimate` would use."""

    method: str
    attempts: list[Attempt]
    needs: tuple[str, ...] = ()

    @property
    def valuation(self) -> Valuation:
        return self.attempts[0].valuation

    @property
    def scores(self) -> dict[str, float]:
        """The mean over seeds of each score that every seed has."""
        shared = [name for name in self.attempts[0].scores if all(name in a.scores for a in self.attempts)]
        return {name: float(np.mean([a.scores[name] for a in self.attempts])) for name in shared}

    @property
    def curves(self) -> dict[str, np.ndarray]:
        shared = [name for name in self.attempts[0].curves if all(name in a.curves for a in self.attempts)]
        return {name: np.mean([a.curves[name] for a in self.attempts], axis=0) for name in shared}

    @property
    def pays_nobody(self) -> bool:
        return not any(any(shares_of(attempt.valuation).values.values()) for attempt in self.attempts)

    @property
    def shares(self) -> np.ndarray:
        """Contributions over the sum of their sizes, which puts all methods on one scale."""
        values = values_of(self.valuation)
        return np.asarray(values / (np.abs(values).sum() or 1))


@dataclass(frozen=True)
class Standing:
    """How sure an entry's `misallocated` is."""

    interval: tuple[float, float]
    rank: tuple[int, int] | None
    """The best and the worst place that it may hold among the methods. A control has none."""
    tied_with: list[str]


@dataclass(frozen=True, eq=False)
class Comparison:
    entries: list[MethodEntry]
    best_curves: dict[str, np.ndarray]
    """The removal curves of the best orders that there are, if the full table is known."""
    seeds: int
    controls: list[MethodEntry]
    standings: dict[str, Standing]
    """By method and control. It is empty unless exact Shapley is known, and pays something."""

    @property
    def ranked(self) -> list[MethodEntry]:
        return best_first(self.entries)


def removal_score(scores: Iterable[str]) -> str:
    """Of the scores that any entry has, name the removal gap to show. The two kinds cannot be compared."""
    return "held_out_removal_gap" if "held_out_removal_gap" in scores else "removal_gap"


def best_first(entries: list[MethodEntry]) -> list[MethodEntry]:
    """Sort by the pot misallocated. Where that is unknown or equal, by error, removal and cost in turn.

    A method that pays nobody comes last, unless exact Shapley agrees with it.
    """
    removal = removal_score(name for entry in entries for name in entry.scores)

    def order(entry: MethodEntry) -> tuple[float, ...]:
        scores = entry.scores
        is_useless = entry.pays_nobody and ("misallocated" in scores or "rmse" not in scores)
        errors = (round(scores.get(name, np.inf), 9) for name in ("misallocated", "rmse"))
        return is_useless, *errors, -round(scores.get(removal, -np.inf), 9), scores["cold_seconds"]

    return sorted(entries, key=order)


def values_of(valuation: Valuation) -> np.ndarray:
    return np.array(list(valuation.contributions.values()))


def curve_scores(curves: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The area under a removal curve is taken per client, and so is its mean utility."""
    if not curves:
        return {}
    areas = {f"{name}_area": float(curve.mean()) for name, curve in curves.items()}
    return {"removal_gap": areas["worst_first_area"] - areas["best_first_area"], **areas}
