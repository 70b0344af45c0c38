"""The backward pass of a block of models over a slice of rows, fused with the optimiser's step."""

from flce.engines.compiled.activations import exp, log_softmax, sigmoid
from flce.engines.compiled.adam import Step, coast, descend, descend_all
from flce.engines.compiled.forward import OUTPUT_STRIDE, Activations
from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.layout import BINARY, MULTICLASS, SLICE, Layout
from flce.engines.compiled.products import GROUP, dense_product, sparse_product
from flce.engines.compiled.rows import Matrix
from flce.engines.compiled.vectors import (
    STRIP,
    TILE,
    Address,
    Floats,
    fma,
    load_strip,
    load_tile,
    repeat_in_strip,
    repeat_in_tile,
    store,
    strip_of,
    tile_of,
    where_less,
)


@routine
def differentiate_loss(
    layout: Layout, targets: Address, n_rows: int, share: float, work: Activations
) -> None:
    """Fill `work.strips` with the loss's gradient by each output, for rows of weight `share`.

    Targets are (rows, lanes), like the outputs.
    """
    count = n_rows * layout.lanes
    if layout.task == MULTICLASS:
        log_softmax(work.outputs, layout.outputs, OUTPUT_STRIDE, count)
    for o in range(layout.outputs):
        outputs, strips = work.outputs + o * OUTPUT_STRIDE, work.strips + o * OUTPUT_STRIDE
        for i in range(0, count, STRIP):
            output, target = load_strip(outputs + i), load_strip(targets + i)
            if layout.task == BINARY:
                error = sigmoid(output) - target
            elif layout.task == MULTICLASS:
                error = exp(output) - where_less((target - o) * (target - o), 0.5, 1.0, 0.0)
            else:
                error = 2.0 * (output - target)
            store(outputs + i, error * share)
        for i in range(n_rows):
            store(strips + i * STRIP, _repeat_lanes(load_strip(outputs + i * layout.lanes), layout.lanes))


@inlined
def _repeat_lanes(strip: Floats, lanes: int) -> Floats:
    if lanes == 8:
        return repeat_in_strip(strip, 8)
    if lanes == 4:
        return repeat_in_strip(strip, 4)
    if lanes == 2:
        return repeat_in_strip(strip, 2)
    if lanes == 1:
        return repeat_in_strip(strip, 1)
    return strip


@routine
def backward(
    layout: Layout,
    block: Address,
    columns: Matrix,
    sparse: bool,
    baseline: Address,
    n_rows: int,
    work: Activations,
    step: Step,
) -> None:
    """Pass the gradients in `work.strips` back through both layers, a panel at a time."""
    for panel in range(layout.panels):
        weights, hidden = block + panel * layout.panel_size, work.hidden + panel * SLICE * TILE
        bias = weights + layout.inputs * TILE
        _output_layer(bias + TILE, layout.outputs, hidden, n_rows, work, step)
        total = tile_of(0.0)
        for i in range(n_rows):
            total += load_tile(hidden + i * TILE)
        store(work.spare, total)
        descend_all(bias, work.spare, TILE, step)
        if sparse:
            _sparse_layer(weights, layout.inputs, columns, baseline, hidden, work.spare, step)
        else:
            inputs = layout.inputs
            step_dense_layer(weights, inputs, TILE, columns.values, inputs, n_rows, hidden, work.spare, step)
    for o in range(layout.outputs):
        total_error = strip_of(0.0)
        for i in range(n_rows):
            total_error += load_strip(work.strips + (o * OUTPUT_STRIDE + i * STRIP))
        descend(block + (layout.panels * layout.panel_size + o * STRIP), total_error, step)


@inlined
def _output_layer(
    weights: Address, outputs: int, hidden: Address, n_rows: int, work: Activations, step: Step
) -> None:
    """Step the output weights, and replace the hidden units' values by the gradients of their inputs."""
    for o in range(outputs):
        total = tile_of(0.0)
        for i in range(n_rows):
            error = repeat_in_tile(load_strip(work.strips + (o * OUTPUT_STRIDE + i * STRIP)), STRIP)
            total = fma(error, load_tile(hidden + i * TILE), total)
        store(work.spare + o * TILE, total)
    first = load_tile(weights)
    for i in range(n_rows):
        total = repeat_in_tile(load_strip(work.strips + i * STRIP), STRIP) * first
        for o in range(1, outputs):
            error = repeat_in_tile(load_strip(work.strips + (o * OUTPUT_STRIDE + i * STRIP)), STRIP)
            total = fma(error, load_tile(weights + o * TILE), total)
        store(hidden + i * TILE, where_less(0.0, load_tile(hidden + i * TILE), total, 0.0))
    descend_all(weights, work.spare, outputs * TILE, step)


@routine
def _sparse_layer(
    weights: Address,
    inputs: int,
    columns: Matrix,
    baseline: Address,
    errors: Address,
    total_error: Address,
    step: Step,
) -> None:
    """Step W by xᵀ · errors = (x − baseline)ᵀ · errors + baseline · total_error.

    Both sums run over the rows in the same order, so they cancel exactly where a column of zeros and
    ones has no gradient. Adam would magnify a rounding error there into a step.
    """
    plain = step.opens and step.closes and not step.proximal
    for j in range(inputs):
        if plain and columns.starts[j] == columns.starts[j + 1] and baseline[j] == 0:
            coast(weights + j * TILE, step)
        else:
            gradient = sparse_product(tile_of(0.0), columns, j, errors, TILE)
            if baseline[j] != 0:
                gradient = fma(baseline[j], load_tile(total_error), gradient)
            descend(weights + j * TILE, gradient, step)


@routine
def step_dense_layer(
    weights: Address,
    inputs: int,
    width: int,
    x: Address,
    stride: int,
    n_rows: int,
    errors: Address,
    spare: Address,
    step: Step,
) -> None:
    """Step W (inputs, width) by xᵀ · errors, where x's rows are `stride` apart."""
    for j in range(0, inputs, GROUP):
        count = min(GROUP, inputs - j)
        dense_product(x + j, count, 1, n_rows, stride, errors, width, spare)
        descend_all(weights + j * width, spare, count * width, step)
