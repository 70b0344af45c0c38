"""From models' outputs to the `Sums` that metrics are made of, for several sets of test rows at once."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from flce.scoring.formulas import Sums

MOST_CUTS = 512
"""Histograms by set of rows are cut at no more outputs than this. A score's own histogram is exact."""


class RowSets:
    """Several ways to divide the same rows into sets, such as by block and by class. Set 0 holds all rows.

    Values must come in `order`. There, rows that agree in every way lie together as a cell, which is summed
    only once.
    """

    def __init__(self, ways: Sequence[tuple[np.ndarray, int]]) -> None:
        """Each way is every row's number, and the count of its sets."""
        numbers = np.column_stack([np.zeros(len(ways[0][0]), int), *(each for each, _ in ways)])
        firsts = np.cumsum([0, 1, *(count for _, count in ways)])
        cells, cell_of_row, sizes = np.unique(numbers, axis=0, return_inverse=True, return_counts=True)
        self.order = np.argsort(cell_of_row, kind="stable")
        self._cell_of_row, self._starts = cell_of_row[self.order], sizes.cumsum() - sizes
        sets, columns = (cells + firsts[:-1]).ravel(), np.arange(len(cells)).repeat(cells.shape[1])
        self._cells = sparse.csr_array((np.ones(len(sets)), (sets, columns)), (firsts[-1], len(cells)))
        self.shares = self._cells @ sizes / len(numbers)
        """Each set's share of the rows."""

    def sum(self, values: np.ndarray) -> np.ndarray:
        """Sum values (models, rows) to (models, sets)."""
        return self._join(np.add.reduceat(values, self._starts, axis=1, dtype=np.float64))

    def count(self, kinds: np.ndarray, n_kinds: int) -> np.ndarray:
        """Count each kind of row (models, rows), as (models, sets, kinds)."""
        shape = (len(kinds), len(self._starts), n_kinds)
        places = kinds + self._cell_of_row * n_kinds + np.arange(len(kinds))[:, None] * (shape[1] * n_kinds)
        return self._join(np.bincount(places.ravel(), minlength=np.prod(shape)).reshape(shape))

    def _join(self, by_cell: np.ndarray) -> np.ndarray:
        cells_first = by_cell.swapaxes(0, 1)
        joined = self._cells @ cells_first.reshape(len(cells_first), -1)
        return np.asarray(joined).reshape(-1, *cells_first.shape[1:]).swapaxes(0, 1)


def regression_sums(predictions: np.ndarray, targets: np.ndarray, scale: float, sets: RowSets) -> Sums:
    """Sum predictions (models, rows) for targets that were divided by `scale`."""
    errors, values = (predictions - targets).astype(float), scale * targets[None].astype(float)
    return {
        "rows": sets.sum(np.ones_like(values)),
        "squared": scale**2 * sets.sum(errors**2),
        "absolute": scale * sets.sum(np.abs(errors)),
        "target": sets.sum(values),
        "target_squared": sets.sum(values**2),
    }


def class_sums(outputs: np.ndarray, targets: np.ndarray, sets: RowSets) -> Sums:
    """Count the rows, in all and by their true class."""
    actual = sets.count(targets[None], max(2, outputs.shape[1]))
    return {"rows": actual.sum(axis=2), "actual": actual}


def confusion_sums(outputs: np.ndarray, targets: np.ndarray, sets: RowSets) -> Sums:
    """Count the classes that logits (models, outputs, rows) name."""
    rows, actual = class_sums(outputs, targets, sets).values()
    n_classes = actual.shape[2]
    if outputs.shape[1] == 1:
        alarms = outputs[:, 0] > 0
        positives, found = sets.sum(alarms), sets.sum(alarms & (targets == 1))
        named = np.stack([rows - positives, positives], axis=2)
        hits = np.stack([actual[..., 0] - positives + found, found], axis=2)
    else:
        predicted = outputs.argmax(axis=1)
        wrong, hits = np.split(
            sets.count(predicted + n_classes * (predicted == targets), 2 * n_classes), 2, 2
        )
        named = wrong + hits
    return {"rows": rows, "actual": actual, "named": named, "hits": hits}


def histograms(
    logits: np.ndarray, targets: np.ndarray, sought: int, sets: RowSets, most_cuts: int
) -> np.ndarray:
    """Return (models, sets, 2, bins). Each output of a sought row is a bin, and so is each gap between."""
    cuts = np.sort(logits[:, targets == sought], axis=1)
    cuts = cuts[:, :: -(-cuts.shape[1] // most_cuts) or 1]
    n_bins, bins = 2 * cuts.shape[1] + 1, np.empty(logits.shape, np.intp)
    for model, (own, values) in enumerate(zip(cuts, logits, strict=True)):
        below = own.searchsorted(values)
        bins[model] = 2 * below + (np.append(own, np.nan)[below] == values)
    return sets.count(bins + n_bins * targets, 2 * n_bins).reshape(len(logits), -1, 2, n_bins)


def sums_of_all_rows(outputs: np.ndarray, targets: np.ndarray, sought: int | None) -> Sums:
    """Return the counts of logits (models, rows, outputs), with histograms if a class is `sought`."""
    sets = RowSets([(np.zeros(len(targets), int), 1)])
    sums = confusion_sums(outputs.swapaxes(1, 2), targets, sets)
    if sought is not None:
        sums["histograms"] = histograms(outputs[..., 0], targets, sought, sets, len(targets))
    return {name: values[:, :1] for name, values in sums.items()}
