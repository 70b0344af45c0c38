"""The sums over test rows that are the same for every model."""

from typing import NamedTuple

import numpy as np

from flce.data.schema import Schema
from flce.scoring.sums.row_sets import RowSets, undivided
from flce.scoring.sums.sums import Sums
from flce.scoring.sums.times import cox_costs, discordant_pairs

FINE_ANCHORS = np.linspace(-1, 1, 17)
"""The standardised values c for which a regression's targets y are summed as Σ|y − c|."""
COARSE_ANCHORS = np.array([-0.5, 0.0, 0.5])
"""The same for sets of rows. These can be small, and many such sums would give their targets away."""


class TargetSummary(NamedTuple):
    """The targets of some test rows, as far as scores need them."""

    by_set: np.ndarray
    """By set, the rows of each class. For a regression: the rows, Σy, Σy², and Σ|y − c| for each anchor.

    For survival times: the rows, the events, the comparable pairs, and the loss of equal risks.
    """
    is_regression: bool

    @property
    def rows_by_set(self) -> np.ndarray:
        return self.by_set[:, 0] if self.is_regression else self.by_set.sum(axis=1)

    @property
    def n_rows(self) -> int:
        return int(self.rows_by_set[0])

    @property
    def sums(self) -> np.ndarray:
        """The sums over all rows. In a task with classes, they are the rows of each class."""
        return np.asarray(self.by_set[0])

    @property
    def anchors(self) -> np.ndarray:
        return FINE_ANCHORS if len(self.by_set) == 1 else COARSE_ANCHORS

    def varies(self, schema: Schema) -> bool:
        """Say whether there are two targets that differ by more than rounding."""
        if schema.task == "survival":
            return bool(self.sums[2] > 0)
        if schema.task != "regression":
            return bool(np.count_nonzero(self.sums) > 1)
        mean, square = self.sums[1:3] / self.n_rows
        return bool(square - mean**2 > 1e-12 * square)

    def named_sums(self, schema: Schema) -> Sums:
        rows, scale = self.rows_by_set[None], schema.target_scale
        if not self.is_regression:
            return {"rows": rows, "actual": self.by_set[None]}
        if schema.task == "survival":
            return {"rows": rows, "events": self.by_set[None, :, 1], "pairs": self.by_set[None, :, 2]}
        first, second = self.by_set.T[1:3, None]
        return {"rows": rows, "target": scale * first, "target_squared": scale**2 * second}

    def fits(self, schema: Schema, n_sets: int) -> bool:
        """Say whether a summary that a site sent has the shape of so many sets, and no negative count."""
        width = 4 if schema.task == "survival" else len(schema.classes) or 3 + len(self.anchors)
        if self.by_set.shape != (n_sets, width):
            return False
        return bool((self.rows_by_set if self.is_regression else self.by_set).min() >= 0)


def summarise_targets(targets: np.ndarray, schema: Schema, sets: RowSets | None = None) -> TargetSummary:
    """Sum over some sets of the rows, or else only over all rows."""
    if schema.task == "survival":
        sets = sets or undivided(len(targets))
        ordered, equal = targets[sets.order], np.zeros((1, len(targets)))
        parts = [equal + 1, ordered[:, 1], 2 * discordant_pairs(equal, ordered), cox_costs(equal, ordered)]
        return TargetSummary(sets.sum(np.vstack(parts)).T, True)
    if targets.ndim > 1:  # Masks, tokens and the like have no sums. This tells whether two rows differ.
        like_first = sum(np.array_equal(row, targets[0]) for row in targets)
        return TargetSummary(np.array([[like_first, len(targets) - like_first]]), False)
    sets, anchors = (sets, COARSE_ANCHORS) if sets else (undivided(len(targets)), FINE_ANCHORS)
    if schema.task != "regression":
        return TargetSummary(sets.count(targets[None, sets.order], len(schema.classes))[0].astype(int), False)
    values = targets[sets.order].astype(float)
    by_row = np.vstack([values**0, values, values**2, np.abs(values - anchors[:, None])])
    return TargetSummary(sets.sum(by_row).T, True)
