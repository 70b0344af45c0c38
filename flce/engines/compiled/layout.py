"""Blocks: a few coalitions' models, interleaved so that one vector operation serves them all.

A tile's 64 floats hold one weight of `64 / lanes` hidden units in `lanes` models, the model innermost.
A block is a panel of such tiles for each group of hidden units, then a strip for each output's bias:

    panel = [a tile per input feature] [a tile of hidden biases] [a tile per output]

`lanes` depends on the hidden width alone. So a model meets the same operations in the same order,
whichever models share its block.
"""

import math
from typing import NamedTuple

import numpy as np

from flce.engines.compiled.jit import routine
from flce.engines.compiled.vectors import STRIP, TILE, Address, store, strip_of

BINARY, MULTICLASS, REGRESSION = range(3)
TASKS = {"binary": BINARY, "multiclass": MULTICLASS, "regression": REGRESSION}

SLICE = 128
"""The most rows that pass through the layers together. A larger minibatch adds up its slices' gradients."""


class Layout(NamedTuple):
    task: int
    inputs: int
    outputs: int
    lanes: int
    """Models in a block."""
    panels: int
    panel_size: int
    size: int
    """Floats in a block."""
    n_params: int


def make_layout(task: str, inputs: int, hidden: int, outputs: int) -> Layout:
    """Take the fewest lanes that leave tiles nearly full: few coalitions then leave few lanes idle."""
    units = next((n for n in (64, 32, 16, 8) if -hidden % n <= hidden / 7), TILE // STRIP)
    panels, panel_size = math.ceil(hidden / units), (inputs + 1 + outputs) * TILE
    size = panels * panel_size + outputs * STRIP
    n_params = hidden * (inputs + 1 + outputs) + outputs
    return Layout(TASKS[task], inputs, outputs, TILE // units, panels, panel_size, size, n_params)


def locate_params(layout: Layout, hidden: int) -> np.ndarray:
    """Return where a block keeps each flat parameter of its first model; the next model's is one further."""
    panel, position = np.divmod(np.arange(hidden) * layout.lanes, TILE)
    places = panel * layout.panel_size + position + TILE * np.arange(layout.panel_size // TILE)[:, None]
    output_biases = layout.panels * layout.panel_size + STRIP * np.arange(layout.outputs)
    parts = [places[: layout.inputs].T.ravel(), places[layout.inputs :].ravel(), output_biases]
    return np.concatenate(parts).astype(np.int64)


def aligned_floats(count: int) -> np.ndarray:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    floats = np.zeros(count + STRIP, np.float32)
    return floats[-floats.ctypes.data // 4 % STRIP :][:count]


@routine
def clear(floats: Address, count: int) -> None:
    for i in range(0, count, STRIP):
        store(floats + i, strip_of(0.0))
