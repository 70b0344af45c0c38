"""A model as the kernels see it: which kernels train it, and where they keep each of its parameters."""

import math
from typing import NamedTuple

import numpy as np

from flce.engines.compiled.forward import activations_size
from flce.engines.compiled.layers import (
    KERNEL,
    convolution_layer,
    dense_layer,
    locate_layer,
    make_table,
    pooled,
)
from flce.engines.compiled.layout import TASKS, Layout, locate_params, make_layout
from flce.engines.compiled.rows import PackedRows, encode_rows
from flce.models.cnn import CNN
from flce.models.mlp import MLP
from flce.training.job import Job

MOST_DEEP_PARAMETERS = 2**18
"""A larger network of several layers outgrows the CPU's cache, and torch's matrix products are faster."""


class Network(NamedTuple):
    layout: Layout
    places: np.ndarray
    """Where a block keeps each flat parameter of its first model."""
    layers: np.ndarray | None
    """The table of a network of several layers. The built-in MLP has kernels of its own, and no table."""
    scratch: int
    """The floats of a thread's intermediate results."""
    work_per_value: float
    work_per_row: float
    """A training's multiply-adds for each stored value of a row, and in the later layers."""
    takes_images: bool = False

    def encode(self, features: np.ndarray, targets: np.ndarray) -> PackedRows:
        if self.takes_images:
            return encode_rows(features.transpose(0, 2, 3, 1), targets, may_be_sparse=False)
        return encode_rows(features, targets)


def why_not_compiled(job: Job) -> str | None:
    if type(job.model) is MLP:
        return None
    if job.n_trainable > MOST_DEEP_PARAMETERS:
        return f"besides the built-in MLP, it trains only models of up to {MOST_DEEP_PARAMETERS:,} parameters"
    if type(job.model) is CNN or job.stack:
        return None
    return "it trains only the built-in models, and an nn.Module of linear layers and activations"


def make_network(job: Job) -> Network:
    schema, hidden = job.schema, job.training.hidden
    if type(job.model) is not MLP:
        return _cnn(job, job.model) if type(job.model) is CNN else _stack(job)
    layout = make_layout(schema.task, math.prod(schema.input_shape), hidden, schema.n_outputs)
    work = 2 * hidden, 4 * hidden * (layout.outputs + 2)
    return Network(layout, locate_params(layout, hidden), None, activations_size(layout), *work)


def _stack(job: Job) -> Network:
    assert job.stack
    shapes = {name.removeprefix("network."): p.shape for name, p in job.model.named_parameters()}
    layers = [
        dense_layer(shapes[each.weight][1], shapes[each.weight][0], each.activation, each.scale)
        for each in job.stack
    ]
    layout, table, scratch = _arrange(job, layers)
    places = {
        name: part
        for each, row in zip(job.stack, table, strict=True)
        for name, part in zip((each.weight, each.bias), locate_layer(row), strict=True)
    }
    work = 2 * table[0]["width"], 3 * (table[1:]["inputs"] @ table[1:]["width"] + table[0]["width"])
    return Network(layout, np.concatenate([places[name].ravel() for name in shapes]), table, scratch, *work)


def _cnn(job: Job, model: CNN) -> Network:
    """The kernels keep channels innermost and torch keeps them outermost, so the places are transposed."""
    (channels, height, side), layers, work = job.schema.input_shape, [], 0
    for convolution in model.convolutions:
        outputs = len(convolution.get_parameter("bias"))
        layers.append(convolution_layer(channels, height, side, outputs))
        work += 8 * height * side * KERNEL**2 * channels * 3
        channels, height, side = outputs, pooled(height), pooled(side)
    for linear in (*model.hidden, model.output):
        outputs, inputs = linear.get_parameter("weight").shape
        layers.append(dense_layer(inputs, outputs, "identity" if linear is model.output else "relu"))
        work += 3 * inputs * outputs
    layout, table, scratch = _arrange(job, layers)
    places: list[np.ndarray] = []
    for number, row in enumerate(table):
        weights, biases = locate_layer(row)
        if number <= len(model.convolutions):
            weights = weights.reshape(len(weights), -1, row["channels"] or channels).swapaxes(1, 2)
        places += [weights.ravel(), biases]
    return Network(layout, np.concatenate(places), table, scratch, 0, work, takes_images=True)


def _arrange(job: Job, layers: list[dict[str, float]]) -> tuple[Layout, np.ndarray, int]:
    schema = job.schema
    layout = Layout(
        TASKS[schema.task], math.prod(schema.input_shape), schema.n_outputs,
        lanes=1, panels=0, panel_size=0, size=0, n_params=job.n_trainable,
    )  # fmt: skip
    table, size, scratch = make_table(layers, activations_size(layout))
    return layout._replace(size=size), table, scratch
