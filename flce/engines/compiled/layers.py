"""The table that describes a network's layers to the kernels, and where it puts their numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from flce.engines.compiled.layout import SLICE
from flce.engines.compiled.products import GROUP
from flce.engines.compiled.vectors import STRIP
from flce.models.stacks import ACTIVATIONS

IDENTITY, RELU, LEAKY_RELU, ELU, GELU, SILU, SIGMOID, TANH = range(len(ACTIVATIONS))
CONVOLUTION = len(ACTIVATIONS)
"""A convolution of 5 × 5 with at most a strip of channels, then pooling by 2, then ReLU."""
KERNEL = 5

Layer = Any
"""In annotations, a row of the table."""
_FIELDS = {
    "kind": "the activation, or CONVOLUTION",
    "inputs": "the rows of its weights, after which comes a row of biases",
    "outputs": "its units or channels",
    "width": "the floats in a row of its weights: the outputs, padded to whole strips",
    "stride": "the floats that it computes for each row of data, padded likewise",
    "height": "a convolution's input, in pixels",
    "side": "the same, across",
    "channels": "its channels, which lie innermost",
    "weights": "where its weights start in a block",
    "values": "where a thread keeps its results, and later the loss's gradients by them",
    "slopes": "where it keeps the activation's slopes, or which pixel won each pooling",
    "turned": "where it keeps the transposed weights",
    "spare": "where it keeps gradients of weights",
}
LAYER = np.dtype([*((name, np.int64) for name in _FIELDS), ("scale", np.float64)])


def padded(count: int) -> int:
    return math.ceil(count / STRIP) * STRIP


def dense_layer(inputs: int, outputs: int, activation: str, scale: float = 0.0) -> dict[str, float]:
    sizes = {"inputs": inputs, "outputs": outputs, "width": padded(outputs), "stride": padded(outputs)}
    return {"kind": ACTIVATIONS.index(activation), "scale": scale, **sizes}


def convolution_layer(channels: int, height: int, side: int, outputs: int) -> dict[str, float]:
    sizes = {"inputs": KERNEL**2 * channels, "outputs": outputs, "width": STRIP}
    stride = padded(pooled(height) * pooled(side) * outputs) + STRIP  # The last pixel writes a whole strip.
    image = {"height": height, "side": side, "channels": channels}
    return {"kind": CONVOLUTION, "stride": stride, **image, **sizes}


def pooled(pixels: int) -> int:
    return (pixels - KERNEL + 1) // 2


def make_table(layers: Sequence[dict[str, float]], scratch: int) -> tuple[np.ndarray, int, int]:
    """Return the table, a block's size, and a thread's scratch size if the first `scratch` are taken."""
    table, size = np.zeros(len(layers), LAYER), 0
    for number, (row, given) in enumerate(zip(table, layers, strict=True)):
        for name, value in given.items():
            row[name] = value
        row["weights"], size = size, size + int((row["inputs"] + 1) * row["width"])
        results, spare = (SLICE + GROUP) * row["stride"], (GROUP + 1) * row["width"]
        turned = row["outputs"] * table[number - 1]["stride"] if number else 0
        if row["kind"] == CONVOLUTION:
            turned = row["outputs"] * KERNEL * padded(KERNEL * row["channels"])
            spare = turned + (row["inputs"] + 1) * STRIP
        for name, count in {"values": results, "slopes": results, "turned": turned, "spare": spare}.items():
            row[name], scratch = scratch, scratch + int(count)
    return table, size, scratch


def locate_layer(layer: Layer) -> tuple[np.ndarray, np.ndarray]:
    """Return where a block keeps a layer's weights (outputs, inputs) and its biases."""
    places = layer["weights"] + np.arange(layer["outputs"])[:, None]
    places = places + layer["width"] * np.arange(layer["inputs"] + 1)
    return places[:, :-1], places[:, -1]
