"""One client's local training, for the models of many coalitions."""

import numpy as np

from flce.engines.compiled.adam import ANCHOR, PLANES, Step, step_constants
from flce.engines.compiled.backward import backward, differentiate_loss
from flce.engines.compiled.copying import extract_models, insert_models
from flce.engines.compiled.deep_passes import backward_layers, forward_layers
from flce.engines.compiled.forward import absorb_baseline, forward, place_activations
from flce.engines.compiled.jit import kernel, routine
from flce.engines.compiled.layout import Layout, clear
from flce.engines.compiled.rows import PackedRows
from flce.engines.compiled.vectors import STRIP, Address, address, load_strip, store
from flce.engines.compiled.window import Window, by_column, count_slots, gather, open_slot


@kernel
def train_client(
    layout: Layout,
    layers: np.ndarray | None,
    places: np.ndarray,
    rows: PackedRows,
    order: np.ndarray,
    bounds: np.ndarray,
    lr: float,
    proximal: float,
    params: np.ndarray,
    coalitions: np.ndarray,
    updates: np.ndarray,
    destinations: np.ndarray,
    window: Window,
    blocks: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Train the models `params[coalitions]` on minibatches, and write the changes to `updates[destinations]`.

    The rows are gathered a window at a time, and each block of models takes all of a window's steps
    before the next block starts, so that its weights and moments stay in the CPU's cache.
    """
    work, baseline = place_activations(scratch, layout), address(rows.baseline)
    lanes, n_params, n_steps = layout.lanes, layout.n_params, len(bounds) - 1
    first_step, first_row, finished = 0, bounds[0], False
    while not finished:
        n_slices, number, row = 0, first_step, first_row
        while number < n_steps and n_slices < count_slots(layout, rows, window):
            n_rows = min(window.slice_rows, bounds[number + 1] - row)
            x, targets = open_slot(layout, rows, window, n_slices)
            gather(layout, rows, address(order) + row, n_rows, x, targets)
            window.constants[n_slices, 0], window.constants[n_slices, 1] = step_constants(number + 1, lr)
            n_slices, row = n_slices + 1, row + n_rows
            number += row == bounds[number + 1]
        begins, finished = first_row == bounds[0], number == n_steps

        for first in range(0, len(coalitions), lanes):
            # If one window holds all the steps, every block can use the same memory.
            block = address(blocks) + (0 if begins and finished else first // lanes * PLANES * layout.size)
            chosen, n_models = address(coalitions) + first, min(lanes, len(coalitions) - first)
            if begins:
                clear(block, ANCHOR * layout.size)
                insert_models(layout, block, address(places), address(params), chosen, n_models)
                if proximal:
                    for i in range(0, layout.size, STRIP):
                        store(block + (ANCHOR * layout.size + i), load_strip(block + i))

            number, row = first_step, first_row
            for slot in range(n_slices):
                low, high = bounds[number], bounds[number + 1]
                n_rows = min(window.slice_rows, high - row)
                x, targets = open_slot(layout, rows, window, slot)
                rate, epsilon = window.constants[slot, 0], window.constants[slot, 1]
                step = Step(
                    layout.size, row == low, row + n_rows == high, rate, epsilon, np.float32(proximal)
                )
                if layers is None:  # Numba compiles each of the two cases only when it is first needed.
                    absorb_baseline(layout, block, baseline, work.biases)
                    forward(layout, block, x, rows.sparse, n_rows, work)
                    differentiate_loss(layout, targets, n_rows, 1 / (high - low), work)
                    backward(layout, block, by_column(x), rows.sparse, baseline, n_rows, work, step)
                else:
                    forward_layers(layout, layers, block, x, rows.sparse, baseline, n_rows, work)
                    differentiate_loss(layout, targets, n_rows, 1 / (high - low), work)
                    backward_layers(
                        layout, layers, block, by_column(x), rows.sparse, baseline, n_rows, work, step
                    )
                number, row = number + step.closes, row + n_rows

            if finished:
                rows_out = address(destinations) + first
                extract_models(layout, block, address(places), address(updates), rows_out, n_models)
                for lane in range(n_models):
                    update = address(updates) + rows_out[lane] * n_params
                    _subtract(update, address(params) + chosen[lane] * n_params, n_params)
        first_step, first_row = number, row


@routine
def _subtract(values: Address, others: Address, count: int) -> None:
    for i in range(count):
        values[i] -= others[i]


@kernel
def add_updates(updates: np.ndarray, weights: np.ndarray, means: np.ndarray) -> None:
    """Add the members' weighted updates, which come coalition by coalition, in the order of the clients."""
    member = 0
    for coalition in range(len(weights)):
        for client in range(weights.shape[1]):
            weight = weights[coalition, client]
            if weight > 0:
                for p in range(means.shape[1]):
                    means[coalition, p] += weight * updates[member, p]
                member += 1
