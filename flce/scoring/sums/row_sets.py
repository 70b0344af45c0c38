"""Dividing test rows into sets, and summing over all of them at once.

The sets are, in this order: all rows, each block, each class and each slice. Blocks show how much a score
depends on the choice of test rows. Classes and slices show where it comes from.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import sparse

from flce.core.breakdown import N_BLOCKS


def assign_blocks(n_rows: int, groups: np.ndarray | None, most: int = N_BLOCKS) -> np.ndarray:
    """Return each row's block: at random, the same every time, and one for all rows of a group."""
    if groups is None:
        groups = np.arange(n_rows)
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    blocks = np.random.default_rng(0).permutation(len(first_rows)) % most
    return np.asarray(blocks[first_rows.argsort().argsort()][group_of_row])


class RowSets:
    """Several ways to divide the same rows into sets, such as by block and by class. Set 0 holds all rows.

    Values must come in `order`. There, rows that agree in every way lie together as a cell, which is summed
    only once.
    """

    def __init__(self, n_rows: int, ways: Sequence[tuple[np.ndarray, int]]) -> None:
        """Each way is every row's number, and the count of its sets. A way with no sets is left out."""
        self.ways = [(numbers, count) for numbers, count in ways if count]
        numbers = np.column_stack([np.zeros(n_rows, int), *(each for each, _ in self.ways)])
        firsts = np.cumsum([0, 1, *(count for _, count in self.ways)])
        places = np.ravel_multi_index(tuple(numbers.T), np.diff(firsts))
        _, first_rows, cell_of_row, sizes = np.unique_all(places)
        cells = numbers[first_rows]
        self.order = np.argsort(cell_of_row, kind="stable")
        self._cell_of_row, self._starts = cell_of_row[self.order], sizes.cumsum() - sizes
        sets, starts = (cells + firsts[:-1]).ravel(), np.arange(len(cells) + 1) * cells.shape[1]
        self._cells = sparse.csc_array((np.ones(len(sets)), sets, starts), (firsts[-1], len(cells)))

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum values (models, rows) to (models, sets)."""
        return self._join(np.add.reduceat(values, self._starts, axis=1, dtype=np.float64))

    def count(self, kinds: np.ndarray, n_kinds: int) -> np.ndarray:
        """Count each kind of row (models, rows), as (models, sets, kinds)."""
        shape = (len(kinds), len(self._starts), n_kinds)
        places = kinds + self._cell_of_row * n_kinds + np.arange(len(kinds))[:, None] * (shape[1] * n_kinds)
        return self._join(np.bincount(places.ravel(), minlength=np.prod(shape)).reshape(shape))

    def _join(self, by_cell: np.ndarray) -> np.ndarray:
        if not self.ways:
            return by_cell.astype(float)
        cells_first = by_cell.swapaxes(0, 1)
        joined = self._cells @ cells_first.reshape(len(cells_first), -1)
        return np.asarray(joined).reshape(-1, *cells_first.shape[1:]).swapaxes(0, 1)


@lru_cache(maxsize=256)
def undivided(n_rows: int) -> RowSets:
    """Return set 0 alone. The rows keep their order."""
    return RowSets(n_rows, [])
