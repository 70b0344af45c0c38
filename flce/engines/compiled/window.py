"""A window: some consecutive slices of a client's shuffled rows, gathered once for all its coalitions."""

from typing import NamedTuple

import numpy as np

from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.layout import SLICE, Layout
from flce.engines.compiled.rows import Matrix, PackedRows
from flce.engines.compiled.vectors import STRIP, TILE, Address, address, store, strip_of

_MOST_SLICES = 64
_MOST_ENTRIES = 2**17


class Window(NamedTuple):
    """Buffers that each slice has a slot in. Sparse slices are held both by row and by column."""

    slice_rows: int
    starts: np.ndarray
    offsets: np.ndarray
    values: np.ndarray
    targets: np.ndarray
    constants: np.ndarray
    """Each slice's two `step_constants`."""


def make_window(layout: Layout, batch_size: int) -> Window:
    slice_rows = min(SLICE, batch_size)
    entries = max(_MOST_ENTRIES, (slice_rows + 1) * layout.inputs)
    return Window(
        slice_rows,
        np.zeros(entries + _MOST_SLICES * (SLICE + 2), np.int64),
        np.zeros(2 * entries, np.int32),
        np.zeros(2 * entries, np.float32),
        np.zeros(_MOST_SLICES * (SLICE + 1) * STRIP, np.float32),
        np.zeros((_MOST_SLICES, 2), np.float32),
    )


@inlined
def count_slots(layout: Layout, rows: PackedRows, window: Window) -> int:
    """Take enough slices to repay fetching a block's state, and few enough to stay in the CPU's cache."""
    return max(1, min(_MOST_SLICES, _MOST_ENTRIES // (window.slice_rows * rows.widest + layout.inputs)))


@inlined
def open_slot(layout: Layout, rows: PackedRows, window: Window, slot: int) -> tuple[Matrix, Address]:
    """Return where a slice's rows and its targets are kept."""
    entries = slot * window.slice_rows * rows.widest * (1 + rows.sparse)
    starts = address(window.starts) + slot * (SLICE + layout.inputs + 2)
    targets = address(window.targets) + slot * (window.slice_rows * layout.lanes + STRIP)
    return Matrix(starts, address(window.offsets) + entries, address(window.values) + entries), targets


@inlined
def by_column(rows: Matrix) -> Matrix:
    return Matrix(rows.starts + (SLICE + 1), rows.offsets, rows.values)


@routine
def gather(
    layout: Layout, rows: PackedRows, order: Address, n_rows: int, x: Matrix, targets: Address
) -> None:
    """Copy some rows into a slice of a window, each target once per lane."""
    for i in range(n_rows):
        store(targets + i * layout.lanes, strip_of(address(rows.targets)[order[i]]))
    if rows.sparse:
        _gather_sparse(rows, order, n_rows, x)
        _transpose(x, n_rows, layout.inputs, by_column(x))
        return
    for i in range(n_rows):
        source, target = address(rows.values) + order[i] * layout.inputs, x.values + i * layout.inputs
        for j in range(layout.inputs):
            target[j] = source[j]


@inlined
def _gather_sparse(rows: PackedRows, order: Address, n_rows: int, x: Matrix) -> None:
    starts, offsets, values = address(rows.starts), address(rows.offsets), address(rows.values)
    count = 0
    for i in range(n_rows):
        x.starts[i] = count
        for entry in range(starts[order[i]], starts[order[i] + 1]):
            x.offsets[count], x.values[count] = offsets[entry], values[entry]
            count += 1
    x.starts[n_rows] = count


@inlined
def _transpose(x: Matrix, n_rows: int, n_columns: int, columns: Matrix) -> None:
    """Sort the entries by column, by counting, into the space behind them. Rows keep their order."""
    cursors, count = columns.starts + 1, x.starts[n_rows]
    for j in range(n_columns):
        cursors[j] = 0
    for entry in range(count):
        cursors[x.offsets[entry] // TILE] += 1
    columns.starts[0] = count
    for j in range(n_columns):
        cursors[j], count = count, count + cursors[j]
    for i in range(n_rows):
        for entry in range(x.starts[i], x.starts[i + 1]):
            j = x.offsets[entry] // TILE
            place = cursors[j]
            columns.offsets[place], columns.values[place] = i * TILE, x.values[entry]
            cursors[j] = place + 1
