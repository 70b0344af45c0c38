"""The forward and the backward pass of one model of several layers, over a slice of rows."""

import numpy as np

from flce.engines.compiled.activations import exp, normal_below, normal_density, sigmoid
from flce.engines.compiled.adam import Step, descend, descend_all
from flce.engines.compiled.backward import step_dense_layer
from flce.engines.compiled.convolution import convolve, step_convolution
from flce.engines.compiled.forward import OUTPUT_STRIDE, Activations
from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.layers import (
    CONVOLUTION,
    ELU,
    GELU,
    IDENTITY,
    LEAKY_RELU,
    RELU,
    SIGMOID,
    SILU,
    Layer,
)
from flce.engines.compiled.layout import Layout, clear
from flce.engines.compiled.products import dense_product, sparse_row
from flce.engines.compiled.rows import Matrix
from flce.engines.compiled.vectors import STRIP, Address, Floats, fma, load_strip, store, strip_of, where_less


@routine
def forward_layers(
    layout: Layout,
    layers: np.ndarray,
    block: Address,
    x: Matrix,
    sparse: bool,
    baseline: Address,
    n_rows: int,
    work: Activations,
) -> None:
    """Fill each layer's values and slopes, and `work.outputs` with the model's outputs."""
    scratch, source, stride = work.biases, x.values, layout.inputs
    for number in range(len(layers)):
        layer = layers[number]
        weights, values, slopes = block + layer.weights, scratch + layer.values, scratch + layer.slopes
        bias, width = weights + layer.inputs * layer.width, layer.width
        if layer.kind == CONVOLUTION:
            for i in range(n_rows):
                convolve(
                    layer, weights, source + i * stride, values + i * layer.stride, slopes + i * layer.stride
                )
        elif sparse and number == 0:
            for i in range(n_rows):
                sparse_row(x, i, weights, width, values + i * width)
            _absorb_baseline(layer, weights, baseline, scratch + layer.spare)
            _activate(layer, scratch + layer.spare, values, slopes, n_rows)
        else:
            dense_product(source, n_rows, stride, layer.inputs, 1, weights, width, values)
            _activate(layer, bias, values, slopes, n_rows)
        source, stride = values, layer.stride
    two_columns = layers[len(layers) - 1].outputs > layout.outputs  # One for each of two classes.
    for o in range(layout.outputs):
        for i in range(n_rows):
            row = source + i * stride
            work.outputs[o * OUTPUT_STRIDE + i] = row[1] - row[0] if two_columns else row[o]


@inlined
def _absorb_baseline(layer: Layer, weights: Address, baseline: Address, biases: Address) -> None:
    for j in range(0, layer.width, STRIP):
        total = load_strip(weights + (layer.inputs * layer.width + j))
        for k in range(layer.inputs):
            if baseline[k] != 0:
                total = fma(baseline[k], load_strip(weights + (k * layer.width + j)), total)
        store(biases + j, total)


@routine
def _activate(layer: Layer, bias: Address, values: Address, slopes: Address, n_rows: int) -> None:
    kind, scale, width = layer.kind, np.float32(layer.scale), layer.width
    for j in range(0, width, STRIP):
        shift = load_strip(bias + j)
        for place in range(j, n_rows * width, width):
            value, slope = _activation(kind, scale, load_strip(values + place) + shift)
            store(values + place, value)
            store(slopes + place, slope)


@inlined
def _activation(kind: int, scale: float, x: Floats) -> tuple[Floats, Floats]:
    """Return its value and its slope."""
    if kind == RELU:
        return where_less(x, 0.0, 0.0, x), where_less(0.0, x, 1.0, 0.0)
    if kind == IDENTITY:
        return x, strip_of(1.0)
    if kind == LEAKY_RELU:
        return where_less(0.0, x, x, x * scale), where_less(0.0, x, 1.0, scale)
    if kind == ELU:
        below = exp(where_less(0.0, x, 0.0, x)) * scale
        return where_less(0.0, x, x, below - scale), where_less(0.0, x, 1.0, below)
    if kind == GELU:
        share = normal_below(x)
        return x * share, fma(x, normal_density(x), share)
    share = sigmoid(x if kind in (SIGMOID, SILU) else x + x)
    slope = share * (1.0 - share)
    if kind == SIGMOID:
        return share, slope
    if kind == SILU:
        return x * share, fma(x, slope, share)
    return fma(share, 2.0, -1.0), slope * 4.0


@routine
def backward_layers(
    layout: Layout,
    layers: np.ndarray,
    block: Address,
    columns: Matrix,
    sparse: bool,
    baseline: Address,
    n_rows: int,
    work: Activations,
    step: Step,
) -> None:
    """Pass the gradients in `work.outputs` back through the layers, and step each one's weights."""
    scratch, last = work.biases, layers[len(layers) - 1]
    two_columns = last.outputs > layout.outputs
    clear(scratch + last.values, n_rows * last.stride)
    for o in range(last.outputs):
        for i in range(n_rows):
            error = work.outputs[i] * (2 * o - 1) if two_columns else work.outputs[o * OUTPUT_STRIDE + i]
            scratch[last.values + i * last.stride + o] = error

    for number in range(len(layers) - 1, -1, -1):
        layer, below = layers[number], layers[max(0, number - 1)]
        source, stride = (scratch + below.values, below.stride) if number else (columns.values, layout.inputs)
        weights, errors, spare = block + layer.weights, scratch + layer.values, scratch + layer.spare
        if layer.kind == CONVOLUTION:
            step_convolution(layer, weights, source, stride, n_rows, scratch, number > 0, step)
            continue
        width, turned = layer.width, scratch + layer.turned
        _through_activation(errors, scratch + layer.slopes, width, n_rows, spare)
        descend_all(weights + layer.inputs * width, spare, width, step)
        if sparse and number == 0:
            _step_sparse_layer(layer, weights, columns, baseline, errors, spare, step)
            continue
        for k in range(layer.inputs if number else 0):
            for o in range(layer.outputs):
                turned[o * stride + k] = weights[k * width + o]
        step_dense_layer(weights, layer.inputs, width, source, stride, n_rows, errors, spare, step)
        if number:
            dense_product(errors, n_rows, width, layer.outputs, 1, turned, stride, source)


@inlined
def _through_activation(errors: Address, slopes: Address, width: int, n_rows: int, totals: Address) -> None:
    """Multiply the errors by the slopes, and add them up over the rows."""
    for j in range(0, width, STRIP):
        total = strip_of(0.0)
        for place in range(j, n_rows * width, width):
            error = load_strip(errors + place) * load_strip(slopes + place)
            store(errors + place, error)
            total += error
        store(totals + j, total)


@routine
def _step_sparse_layer(
    layer: Layer,
    weights: Address,
    columns: Matrix,
    baseline: Address,
    errors: Address,
    totals: Address,
    step: Step,
) -> None:
    """Step W by (x − baseline)ᵀ · errors + baseline · totals. The floats after the totals are free."""
    width = layer.width
    for k in range(layer.inputs):
        sparse_row(columns, k, errors, width, totals + width)
        for j in range(0, width, STRIP):
            gradient = fma(baseline[k], load_strip(totals + j), load_strip(totals + (width + j)))
            descend(weights + (k * width + j), gradient, step)
