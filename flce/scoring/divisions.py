"""How a holder of test rows divides them into sets, and what it sums over each set.

The sets are, in this order: all its rows, each block, each class and each slice. Blocks show how much a
score depends on the choice of test rows. Classes and slices show where it comes from.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flce.data.federation import Samples, Weighting
from flce.data.name_order import OTHERS
from flce.data.schema import Schema
from flce.scoring.formulas import Sums
from flce.scoring.scorer import N_BLOCKS, assign_blocks
from flce.scoring.sums import RowSets

FEWEST_BLOCK_ROWS = 5
"""The sums over a smaller block would come close to each row's own."""
MOST_CLASS_SETS = 32
"""The counts by class grow with the square of the classes, so more classes get no parts."""
ANCHORS = np.array([-0.5, 0.0, 0.5])
"""A regression's sets tell Σ|y − c| for these c only, since many would give the targets away."""


class BlockPlan(NamedTuple):
    """How many blocks the server would like from a site."""

    fewest: int = 2
    rows: int | None = None
    """If set, a site that has enough rows makes blocks of about this many."""


def plan_blocks(test_rows: Sequence[int], weighting: Weighting) -> BlockPlan:
    """Spread about `N_BLOCKS` blocks over sites with so many test rows, in proportion to their weight."""
    if weighting == "rows":
        return BlockPlan(rows=max(1, round(sum(test_rows) / N_BLOCKS)))
    return BlockPlan(max(2, math.ceil(N_BLOCKS / max(1, sum(map(bool, test_rows))))))


@dataclass(frozen=True, eq=False)
class Division:
    """All that the server knows of a site's sets, apart from what depends on a model."""

    n_blocks: int
    slices: tuple[str, ...]
    targets: np.ndarray
    """By set, the rows of each class. For regression: the rows, Σy, Σy², and Σ|y − c| for each anchor."""
    digest: str

    @property
    def at_blocks(self) -> slice:
        return slice(1, 1 + self.n_blocks)

    @property
    def at_classes(self) -> slice:
        return slice(1 + self.n_blocks, len(self.targets) - len(self.slices))

    @property
    def at_slices(self) -> slice:
        return slice(self.at_classes.stop, len(self.targets))

    def sums(self, schema: Schema) -> Sums:
        """Return the sums (1, sets, ...) that are the same for every model."""
        targets, scale = self.targets[None], schema.target_scale
        if schema.classes:
            return {"rows": targets.sum(axis=2), "actual": targets}
        rows, first, second = np.moveaxis(targets[..., :3], 2, 0)
        return {"rows": rows, "target": scale * first, "target_squared": scale**2 * second}

    def sides(self, n_outputs: int) -> np.ndarray:
        """Return (sets, outputs, 2): the rows of the other classes than each output's, and of its own."""
        own = self.targets[:, -n_outputs:]
        return np.stack([self.targets.sum(axis=1, keepdims=True) - own, own], axis=2)

    def adds_up(self, schema: Schema, n_rows: int) -> bool:
        """Say whether the sets fit a site of so many test rows, in every way that it divides them."""
        n_sets = 1 + self.n_blocks + len(class_sets(schema)) + len(self.slices)
        if self.targets.shape != (n_sets, len(schema.classes) or 3 + len(ANCHORS)):
            return False
        rows = self.sums(schema)["rows"][0]
        ways = [rows[at] for at in (slice(1), self.at_blocks, self.at_classes, self.at_slices)]
        return (
            all(way.sum() == n_rows for way in ways if len(way))
            and rows[self.at_blocks].min() > 0
            and (self.targets if schema.classes else rows).min() >= 0
            and len(set(self.slices)) == len(self.slices)
        )


def class_sets(schema: Schema) -> tuple[str, ...]:
    return schema.classes if len(schema.classes) <= MOST_CLASS_SETS else ()


def divide(rows: Samples, schema: Schema, plan: BlockPlan, fewest: int = 1) -> tuple[RowSets, Division]:
    """Divide a site's test rows. No block holds under `fewest` groups, and no slice under `fewest` rows."""
    n_groups = len(rows) if rows.groups is None else len(np.unique(rows.groups))
    wanted = max(plan.fewest, round(len(rows) / plan.rows) if plan.rows else 0)
    n_blocks = max(1, min(wanted, N_BLOCKS, len(rows) // FEWEST_BLOCK_ROWS, n_groups // fewest))
    blocks = assign_blocks(len(rows), rows.groups, n_blocks)
    named = np.empty(0, str) if rows.slices is None else _without_small_slices(rows.slices, fewest)
    names, slices = np.unique(named, return_inverse=True)
    ways = [(blocks, n_blocks), (rows.targets, len(class_sets(schema))), (slices, len(names))]
    sets = RowSets([way for way in ways if way[1]])
    targets = rows.targets[sets.order]
    if schema.classes:
        sums = sets.count(targets[None], len(schema.classes))[0]
    else:
        values = targets.astype(float)
        sums = sets.sum(np.vstack([values**0, values, values**2, np.abs(values - ANCHORS[:, None])])).T
    # With the features in it, the digest cannot confirm a guess at each row's slice.
    content = hashlib.sha256(rows.features.tobytes() + np.append(blocks, slices).astype("<i8").tobytes())
    return sets, Division(n_blocks, tuple(map(str, names)), sums, content.hexdigest())


def _without_small_slices(slices: np.ndarray, fewest: int) -> np.ndarray:
    """Join the slices of under `fewest` rows, and the next smallest too if they are still too few."""
    names, counts = np.unique(slices, return_counts=True)
    if counts.min() >= fewest:
        return slices
    joined = (counts < fewest) | (names == OTHERS)
    if counts[joined].sum() < fewest:
        joined[np.where(joined, np.inf, counts).argmin()] = True
    return np.where(np.isin(slices, names[joined]), OTHERS, slices)
