"""The forward pass of a block of models over a slice of rows."""

from typing import NamedTuple

import numpy as np

from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.layout import SLICE, Layout
from flce.engines.compiled.products import GROUP, dense_product, sparse_product
from flce.engines.compiled.rows import Matrix
from flce.engines.compiled.vectors import (
    STRIP,
    TILE,
    Address,
    Floats,
    address,
    fma,
    load_strip,
    load_tile,
    quarter,
    store,
    strip_of,
    swap,
    where_less,
)

OUTPUT_STRIDE = (SLICE + 1) * STRIP
"""Floats between two outputs' numbers for a slice. The extra strip takes what whole strips write beyond."""


class Activations(NamedTuple):
    """One thread's intermediate results."""

    biases: Address
    """(panels, tile): the hidden units' inputs for the baseline row."""
    hidden: Address
    """(panels, slice, tile)."""
    strips: Address
    """(outputs, rows, strip): the outputs' partial sums, and later the loss's gradients."""
    outputs: Address
    """(outputs, rows, lanes)."""
    spare: Address
    """(outputs + group, tile)."""


def activations_size(layout: Layout) -> int:
    return layout.panels * (1 + SLICE) * TILE + layout.outputs * (2 * OUTPUT_STRIDE + TILE) + GROUP * TILE


@inlined
def place_activations(floats: np.ndarray, layout: Layout) -> Activations:
    hidden = address(floats) + layout.panels * TILE
    strips = hidden + layout.panels * SLICE * TILE
    outputs = strips + layout.outputs * OUTPUT_STRIDE
    return Activations(address(floats), hidden, strips, outputs, outputs + layout.outputs * OUTPUT_STRIDE)


@inlined
def _relu(x: Floats) -> Floats:
    return where_less(x, 0.0, 0.0, x)


@routine
def absorb_baseline(layout: Layout, block: Address, baseline: Address, biases: Address) -> None:
    """Set biases = b + baseline · W, since x · W + b = (x − baseline) · W + biases."""
    for panel in range(layout.panels):
        weights = block + panel * layout.panel_size
        total = load_tile(weights + layout.inputs * TILE)
        for j in range(layout.inputs):
            if baseline[j] != 0:
                total = fma(baseline[j], load_tile(weights + j * TILE), total)
        store(biases + panel * TILE, total)


@routine
def forward(layout: Layout, block: Address, x: Matrix, sparse: bool, n_rows: int, work: Activations) -> None:
    """Fill `work.hidden` with relu(x · W + b), and `work.outputs` with the models' outputs."""
    inputs, lanes = layout.inputs, layout.lanes
    for panel in range(layout.panels):
        weights, bias = block + panel * layout.panel_size, work.biases + panel * TILE
        hidden = work.hidden + panel * SLICE * TILE
        if sparse:
            for i in range(n_rows):
                store(hidden + i * TILE, _relu(sparse_product(load_tile(bias), x, i, weights, TILE)))
        else:
            dense_product(x.values, n_rows, inputs, inputs, 1, weights, TILE, hidden)
            for i in range(n_rows):
                store(hidden + i * TILE, _relu(load_tile(hidden + i * TILE) + load_tile(bias)))
        for o in range(layout.outputs):
            weight, sums = load_tile(weights + (inputs + 1 + o) * TILE), work.strips + o * OUTPUT_STRIDE
            for i in range(n_rows):
                units = load_tile(hidden + i * TILE)
                total = load_strip(sums + i * STRIP) if panel else strip_of(0.0)
                total = fma(quarter(units, 0), quarter(weight, 0), total)
                total = fma(quarter(units, 1), quarter(weight, 1), total)
                total = fma(quarter(units, 2), quarter(weight, 2), total)
                store(sums + i * STRIP, fma(quarter(units, 3), quarter(weight, 3), total))
    for o in range(layout.outputs):
        output_bias = load_strip(block + (layout.panels * layout.panel_size + o * STRIP))
        sums, outputs = work.strips + o * OUTPUT_STRIDE, work.outputs + o * OUTPUT_STRIDE
        for i in range(n_rows):  # Each row overwrites what the previous one wrote beyond its lanes.
            store(outputs + i * lanes, _sum_by_lane(load_strip(sums + i * STRIP), lanes) + output_bias)


@inlined
def _sum_by_lane(strip: Floats, lanes: int) -> Floats:
    """Add up the elements that belong to the same model."""
    if lanes <= 8:
        strip += swap(strip, 8)
    if lanes <= 4:
        strip += swap(strip, 4)
    if lanes <= 2:
        strip += swap(strip, 2)
    if lanes == 1:
        strip += swap(strip, 1)
    return strip
