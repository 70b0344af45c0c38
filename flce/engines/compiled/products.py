"""Products of a dense or sparse matrix with rows of whole strips."""

from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.rows import Matrix
from flce.engines.compiled.vectors import (
    HALF_TILE,
    STRIP,
    TILE,
    WIDE_REGISTERS,
    Address,
    Floats,
    fma,
    half_tile_of,
    load_like,
    store,
    strip_of,
    tile_of,
)

GROUP = 4
"""Rows of a dense product that share each load of the other factor."""


@routine
def dense_product(
    left: Address,
    n_rows: int,
    row_stride: int,
    depth: int,
    stride: int,
    right: Address,
    width: int,
    out: Address,
) -> None:
    """Set out[i] = Σₖ left[i · row_stride + k · stride] · right[k]. Rows of `right` and `out` have `width`.

    Whole groups of rows are written, so `out` needs room for three more.
    """
    for i in range(0, n_rows, GROUP):
        rows, target, j = left + i * row_stride, out + i * width, 0
        shape = n_rows - i, row_stride, depth, stride, width
        while WIDE_REGISTERS and j + TILE <= width:
            _dense_group(tile_of(0.0), rows, right + j, target + j, shape)
            j += TILE
        while WIDE_REGISTERS and j + HALF_TILE <= width:
            _dense_group(half_tile_of(0.0), rows, right + j, target + j, shape)
            j += HALF_TILE
        while j < width:
            _dense_group(strip_of(0.0), rows, right + j, target + j, shape)
            j += STRIP


@inlined
def _dense_group(zero: Floats, left: Address, right: Address, out: Address, shape: tuple[int, ...]) -> None:
    """Where fewer than a group's rows exist, the last stands in for the missing."""
    n_rows, row_stride, depth, stride, width = shape
    row1 = left + min(1, n_rows - 1) * row_stride
    row2 = left + min(2, n_rows - 1) * row_stride
    row3 = left + min(3, n_rows - 1) * row_stride
    sum0 = sum1 = sum2 = sum3 = zero
    for k in range(depth):
        vector = load_like(zero, right + k * width)
        sum0 = fma(left[k * stride], vector, sum0)
        sum1 = fma(row1[k * stride], vector, sum1)
        sum2 = fma(row2[k * stride], vector, sum2)
        sum3 = fma(row3[k * stride], vector, sum3)
    store(out, sum0)
    store(out + width, sum1)
    store(out + 2 * width, sum2)
    store(out + 3 * width, sum3)


@inlined
def sparse_product(total: Floats, matrix: Matrix, row: int, right: Address, width: int) -> Floats:
    """Return total + Σₖ matrix[row, k] · right[k], where `right` has rows of `width`."""
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        offset = matrix.offsets[entry] if width == TILE else matrix.offsets[entry] // TILE * width
        total = fma(matrix.values[entry], load_like(total, right + offset), total)
    return total


@routine
def sparse_row(matrix: Matrix, row: int, right: Address, width: int, out: Address) -> None:
    """Write `sparse_product` for a whole row of `width`."""
    j = 0
    while j + TILE <= width:
        store(out + j, sparse_product(tile_of(0.0), matrix, row, right + j, width))
        j += TILE
    if j + HALF_TILE <= width:
        store(out + j, sparse_product(half_tile_of(0.0), matrix, row, right + j, width))
        j += HALF_TILE
    if j < width:
        store(out + j, sparse_product(strip_of(0.0), matrix, row, right + j, width))
