"""A client's or the test set's rows, in the form that the kernels read."""

from typing import NamedTuple

import numpy as np

from flce.engines.compiled.jit import inlined, kernel
from flce.engines.compiled.vectors import TILE, Address, address

SPARSE_BELOW = 0.5
"""The share of entries off their baseline under which the sparse path is the faster."""

_SAMPLE = 255


class PackedRows(NamedTuple):
    """Dense rows, or compressed sparse rows of what differs from a baseline row.

    The baseline makes a column sparse even when standardising has moved its usual value away from 0.
    """

    sparse: bool
    widest: int
    """The most values that any row has."""
    values: np.ndarray
    targets: np.ndarray
    baseline: np.ndarray
    starts: np.ndarray
    offsets: np.ndarray
    """For each value, its column times the width of a tile."""


class Matrix(NamedTuple):
    """Pointers to some rows, or to their transpose. A dense matrix has values alone."""

    starts: Address
    offsets: Address
    values: Address


def encode_rows(features: np.ndarray, targets: np.ndarray, *, may_be_sparse: bool = True) -> PackedRows:
    """Choose the form from these rows alone: rounding must not depend on the other clients."""
    features = _read_only(np.ascontiguousarray(features, np.float32).reshape(len(features), -1))
    n_rows, width = features.shape
    targets = np.array(targets, np.float32)
    sample = features[:: n_rows // _SAMPLE + 1]
    median = np.sort(sample, axis=0)[len(sample) // 2]
    baseline = np.where((sample == median).mean(axis=0) > 0.5, median, np.float32(0))
    if not may_be_sparse or (sample != baseline).mean() >= SPARSE_BELOW:
        unused = np.zeros(0, np.int64), np.zeros(0, np.int32)
        return PackedRows(False, width, features.ravel(), targets, np.zeros_like(baseline), *unused)
    starts = np.zeros(n_rows + 1, np.int64)
    widest = _count_entries(features, baseline, starts)
    values, offsets = np.empty(starts[-1] + 1, np.float32), np.empty(starts[-1] + 1, np.int32)
    _compress(features, baseline, values, offsets)
    return PackedRows(True, widest, _read_only(values), targets, baseline, starts, offsets)


def _read_only(array: np.ndarray) -> np.ndarray:
    """Numba would compile once for writable arrays and again for read-only ones."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel
def _count_entries(features: np.ndarray, baseline: np.ndarray, starts: np.ndarray) -> int:
    widest = 0
    for i in range(len(features)):
        count = 0
        for j in range(len(baseline)):
            count += features[i, j] != baseline[j]
        starts[i + 1] = starts[i] + count
        widest = max(widest, count)
    return widest


@kernel
def _compress(features: np.ndarray, baseline: np.ndarray, values: np.ndarray, offsets: np.ndarray) -> None:
    """Write every entry, and keep it only by moving on: a branch here could not be predicted."""
    value, offset, entry = address(values), address(offsets), 0
    for i in range(len(features)):
        for j in range(len(baseline)):
            value[entry], offset[entry] = features[i, j] - baseline[j], j * TILE
            entry += features[i, j] != baseline[j]


@inlined
def rows_from(rows: PackedRows, first: int) -> Matrix:
    if rows.sparse:
        return Matrix(address(rows.starts) + first, address(rows.offsets), address(rows.values))
    return Matrix(address(rows.starts), address(rows.offsets), address(rows.values) + first * rows.widest)
