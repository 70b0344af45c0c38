"""Numba kernels for layers whose weights differ from lane to lane. Each passes over a lane's rows once.

All arrays are contiguous float32. Rows `x` and the loss's slopes in the outputs are (lanes, rows, width),
and `d_` names a gradient. A width is a multiple of STRIP, unless a kernel says otherwise.
"""

from typing import Any

from flce.engines.compiled.activations import normal_below, normal_density
from flce.engines.compiled.copying import _transpose
from flce.engines.compiled.jit import inlined, kernel
from flce.engines.compiled.products import dense_product
from flce.engines.compiled.vectors import STRIP, Floats, address, fma, load_strip, sqrt, store, strip_of, swap

Array = Any


@kernel
def linear(x: Array, weight: Array, bias: Array, turned: Array, outputs: Array) -> None:
    """The inputs' width may be any from 4 on. `x` and `bias` may have one lane, which all share.

    `turned` is room for one lane's weights. `outputs` needs room for three more rows.
    """
    (lanes, width, depth), rows, t = weight.shape, x.shape[1], address(turned)
    for lane in range(lanes):
        for i in range(0, width, 4):
            for first in range(0, depth, 4):
                k = min(first, depth - 4)  # The last four may overlap the previous ones.
                a, b = address(weight) + ((lane * width + i) * depth + k), t + (k * width + i)
                _transpose(
                    a, a + depth, a + 2 * depth, a + 3 * depth, b, b + width, b + 2 * width, b + 3 * width
                )
        out, shift = address(outputs) + lane * rows * width, address(bias) + lane % len(bias) * width
        dense_product(address(x) + lane % len(x) * rows * depth, rows, depth, depth, 1, t, width, out)
        for row in range(0, rows * width, width):
            for i in range(0, width, STRIP):
                store(out + (row + i), load_strip(out + (row + i)) + load_strip(shift + i))


@kernel
def linear_backward(
    slopes: Array, x: Array, weight: Array, d_x: Array, d_weight: Array, d_bias: Array
) -> None:
    """`d_x` needs room for three more rows."""
    (lanes, width, depth), rows = weight.shape, x.shape[1]
    for lane in range(lanes):
        g, at, own = address(slopes) + lane * rows * width, lane * rows * depth, lane * width * depth
        dense_product(g, rows, width, width, 1, address(weight) + own, depth, address(d_x) + at)
        dense_product(g, width, 1, rows, width, address(x) + at, depth, address(d_weight) + own)
        for i in range(0, width, STRIP):
            total = strip_of(0.0)
            for row in range(rows):
                total += load_strip(g + (row * width + i))
            store(address(d_bias) + (lane * width + i), total)


@inlined
def _total(strip: Floats) -> Floats:
    """Return the sum of a strip's numbers, in each of its places."""
    strip += swap(strip, 8)
    strip += swap(strip, 4)
    strip += swap(strip, 2)
    return strip + swap(strip, 1)


@inlined
def _moments(row: Any, width: int, eps: float) -> tuple[Floats, Floats]:
    """Return a row's mean, and the inverse of its deviation."""
    total = squares = strip_of(0.0)
    for i in range(0, width, STRIP):
        total += load_strip(row + i)
    mean = _total(total) * (1 / width)
    for i in range(0, width, STRIP):
        gap = load_strip(row + i) - mean
        squares = fma(gap, gap, squares)
    return mean, 1.0 / sqrt(fma(_total(squares), 1 / width, eps))


@kernel
def layer_norm(x: Array, weight: Array, bias: Array, outputs: Array, eps: float) -> None:
    lanes, rows, width = x.shape
    for lane in range(lanes):
        w, b = address(weight) + lane * width, address(bias) + lane * width
        for at in range(lane * rows * width, (lane + 1) * rows * width, width):
            row, out = address(x) + at, address(outputs) + at
            mean, scale = _moments(row, width, eps)
            for i in range(0, width, STRIP):
                store(
                    out + i, fma((load_strip(row + i) - mean) * scale, load_strip(w + i), load_strip(b + i))
                )


@kernel
def layer_norm_backward(
    slopes: Array, x: Array, weight: Array, d_x: Array, d_weight: Array, d_bias: Array, eps: float
) -> None:
    """Add to `d_weight` and `d_bias`."""
    lanes, rows, width = x.shape
    for lane in range(lanes):
        own = lane * width
        w, d_w, d_b = address(weight) + own, address(d_weight) + own, address(d_bias) + own
        for at in range(own * rows, (own + width) * rows, width):
            row, g, out = address(x) + at, address(slopes) + at, address(d_x) + at
            mean, scale = _moments(row, width, eps)
            total = along = strip_of(0.0)
            for i in range(0, width, STRIP):
                slope, normal = load_strip(g + i), (load_strip(row + i) - mean) * scale
                store(d_w + i, fma(slope, normal, load_strip(d_w + i)))
                store(d_b + i, load_strip(d_b + i) + slope)
                slope = slope * load_strip(w + i)
                total, along = total + slope, fma(slope, normal, along)
            total, along = _total(total) * (1 / width), _total(along) * (1 / width)
            for i in range(0, width, STRIP):
                slope, normal = load_strip(g + i) * load_strip(w + i), (load_strip(row + i) - mean) * scale
                store(out + i, (slope - total - normal * along) * scale)


@kernel
def gelu_backward(slopes: Array, x: Array, d_x: Array) -> None:
    for i in range(0, x.size, STRIP):
        value = load_strip(address(x) + i)
        store(
            address(d_x) + i,
            load_strip(address(slopes) + i) * fma(value, normal_density(value), normal_below(value)),
        )
