"""What a method returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from flce.core.valuation import Record
    from flce.estimators.score_log import ScoreLog


@dataclass(frozen=True, eq=False)
class Estimate:
    """Contributions in the order of the game's clients. A method may also return the bare array."""

    values: np.ndarray
    """(clients,)."""
    intervals: np.ndarray | None = None
    """(clients, 2): 95% intervals for the method's own sampling error, or None where there are none."""
    diagnostics: Mapping[str, Any] = field(default_factory=dict)
    """Plain numbers, booleans and strings, such as the least core's deficit."""
    reuse: "Reuse | None" = None
    """Filled in by flce for a method that reads rounds."""
    by_round: np.ndarray | None = None
    """(rounds, clients): for a method that reads rounds, each round's contributions, if it has them."""
    linear_map: tuple[np.ndarray, np.ndarray] | None = None
    """Evaluated coalitions, and weights (clients, coalitions) that turn their gains into about these values.

    With it, flce finds the test rows' noise without running the method again.
    """
    games_value: Callable[[np.ndarray], np.ndarray] | None = None
    """Likewise for `by_round`: the contributions from the games' Shapley values, all rounds' game first."""


@dataclass(frozen=True, eq=False)
class Reuse:
    """What a gradient-reuse method reports in place of one game's record."""

    record: "Record"
    """Its column `round` is 0 where all rounds make one game."""
    evaluations: int
    """The distinct non-empty coalitions scored, summed over rounds. The record may be capped."""
    score_log: "ScoreLog | None" = None
    """The scores with their noise and parts, if those were asked for."""
