"""Which of a block's rows its exact sums would single out."""

import math

import numpy as np
import scipy  # It imports `optimize`, which is slow, only on first use.

MOST_LEVERAGE = 0.5 - 1e-6
MOST_COMBINATIONS, MOST_IN_WHOLE_ROWS = 5_000, 200
"""`forced` searches among so many combinations of labels. Beyond the second, rows may be fractions."""
MOST_NODES = 200
"""The solver's work is limited by a count, so that the same rows always give the same file."""


def in_rare_cells(sets: np.ndarray, fewest: int) -> np.ndarray:
    """Of the marks (rows, sets), keep those of a set with too few rows, and of two that share too few."""
    marks = sets.astype(np.float32)
    shared = marks.T @ marks
    is_rare = (shared < math.ceil(fewest / 2)) | np.diag(shared.diagonal() < fewest)
    return np.asarray(marks @ is_rare * marks > 0)


def of_high_leverage(terms: np.ndarray) -> np.ndarray:
    """Mark the rows that make up half the sum of squares of some mix of the terms (rows, terms) and 1.

    The same mix of the sums would be close to such a row. If the mix is 0 in all other rows, it is the row.
    """
    centred = terms - terms.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    basis, sizes, _ = np.linalg.svd(centred / np.where(lengths > 0, lengths, 1), full_matrices=False)
    return np.asarray(1 / len(terms) + np.square(basis[:, sizes > 1e-11]).sum(axis=1) > MOST_LEVERAGE)


def forced(labels: np.ndarray) -> np.ndarray:
    """Mark the rows whose labels (rows, columns) just one or two have, and the counts of all pairs prove so.

    This is the attack itself. A combination is safe once a table without it has the same counts.
    """
    _, examples, kinds, counts = np.unique_all(_keys(labels))
    marks = [column[:, None] == np.unique(column) for column in labels.T]
    if counts.min() >= 3 or (possible := _possible_combinations(marks)) is None:
        return np.zeros(len(labels), bool)
    held = np.hstack(marks)
    place_of = {key: place for place, key in enumerate(_keys(possible).tolist())}
    places = np.array([place_of[key] for key in _keys(held[examples]).tolist()])
    shared = held.T.astype(float) @ held
    first, second = np.nonzero(np.triu(shared))
    pairs = scipy.sparse.csr_array((possible[:, first] & possible[:, second]).T.astype(float))
    same_counts = scipy.optimize.LinearConstraint(pairs, shared[first, second], shared[first, second])

    def avoided(unwanted: np.ndarray) -> np.ndarray:
        """Mark the combinations that a table lacks which has as few rows of the unwanted ones as can be."""
        costs = np.bincount(places, unwanted, len(possible))
        in_whole_rows = len(possible) <= MOST_IN_WHOLE_ROWS
        options = {"node_limit": MOST_NODES} if in_whole_rows else {}
        found = scipy.optimize.milp(
            costs, constraints=same_counts, integrality=in_whole_rows, options=options
        ).x
        return np.zeros(len(places), bool) if found is None else found[places] < 1e-6

    doubtful = counts < 3
    while doubtful.sum() > 1 and (cleared := doubtful & avoided(doubtful)).any():
        doubtful &= ~cleared
    for kind in np.flatnonzero(doubtful):
        if doubtful[kind]:
            doubtful &= ~avoided(np.arange(len(places)) == kind)
    return np.asarray(doubtful[kinds])


def _possible_combinations(marks: list[np.ndarray]) -> np.ndarray | None:
    """Return those (combinations, labels) whose labels all share rows in pairs, or None if too many."""
    possible, earlier = np.zeros((1, 0), bool), np.zeros((len(marks[0]), 0), np.float32)
    for own in marks:
        kept, label = np.nonzero(possible @ (earlier.T @ own == 0) == 0)
        if len(kept) > MOST_COMBINATIONS:
            return None
        possible = np.hstack([possible[kept], label[:, None] == np.arange(own.shape[1])])
        earlier = np.hstack([earlier, own])
    return possible


def _keys(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel()
