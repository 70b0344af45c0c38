"""Models' outputs on the test set, and every metric of them, as `score_outputs` defines it."""

import math
from itertools import pairwise

import numpy as np

from flce.data.federation import Samples
from flce.data.schema import Schema
from flce.engines.compiled.activations import log_softmax, softplus
from flce.engines.compiled.copying import insert_models
from flce.engines.compiled.deep_passes import forward_layers
from flce.engines.compiled.forward import OUTPUT_STRIDE, absorb_baseline, forward, place_activations
from flce.engines.compiled.jit import inlined, kernel, routine, summing
from flce.engines.compiled.layout import BINARY, MULTICLASS, REGRESSION, Layout, clear
from flce.engines.compiled.network import Network
from flce.engines.compiled.rows import PackedRows, rows_from
from flce.engines.compiled.vectors import STRIP, Address, address, load_strip, store, strip_of, where_less

_ROWS = 32
"""Rows that pass through the layers together: few, which leaves the CPU's first cache to the weights."""

_LANES = np.arange(STRIP)

_EXACT_COUNT = 2**24
"""Float32 counts exactly up to here."""


class CompiledScorer:
    """Holds the test rows sorted by class, so that each class's outputs lie together."""

    def __init__(self, schema: Schema, network: Network, test: Samples) -> None:
        self.network, self.layout, self.scale = network, network.layout, float(schema.target_scale)
        self.order = np.argsort(test.targets, kind="stable")
        self.rows = network.encode(test.features[self.order], test.targets[self.order])
        self.edges = np.searchsorted(self.rows.targets, np.arange(len(schema.classes) + 1))
        """Class c has the rows from edges[c] to edges[c + 1]."""
        classes = [1] if self.layout.task == BINARY else range(len(schema.classes))
        self._parts = [
            (output, slice(low, high))
            for output, c in enumerate(classes)
            for low, high in pairwise([0, *self.edges[c : c + 2].tolist(), len(test)])
            if high - low > 1
        ]
        self.stride = -(-len(test) // STRIP) * STRIP
        self.variance = float(self.rows.targets.var(dtype=np.float64))

    def outputs(self, params: np.ndarray, block: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        """Return (models, outputs, rows), with the rows sorted and padded to whole strips."""
        outputs = np.empty((len(params), self.layout.outputs, self.stride), np.float32)
        outputs[..., len(self.order) :] = 0
        _predict(
            self.layout, self.network.layers, self.network.places, self.rows, params, block, scratch, outputs
        )
        return outputs

    def score(self, outputs: np.ndarray, scores: np.ndarray, *, with_auc: bool = True) -> None:
        """Fill scores (models, metrics) from the result of `outputs`, which is used up."""
        task, edges, spare = self.layout.task, self.edges, np.empty(self.stride, np.float32)
        if task == REGRESSION:
            _score_regression(outputs, self.rows.targets, self.variance, self.scale, scores)
            return
        if task == BINARY:
            _score_binary(outputs, edges, spare, scores)
        else:
            _score_multiclass(outputs, edges, np.empty((2, self.layout.outputs), np.int64), scores)
        if not with_auc:
            return
        for output, part in self._parts:  # NumPy's sort is vectorised, and releases the GIL.
            outputs[:, output, part].sort()
        _score_auc(task, outputs, edges, spare, scores)


@kernel
def _predict(
    layout: Layout,
    layers: np.ndarray | None,
    places: np.ndarray,
    rows: PackedRows,
    params: np.ndarray,
    blocks: np.ndarray,
    scratch: np.ndarray,
    outputs: np.ndarray,
) -> None:
    work, block, lanes = place_activations(scratch, layout), address(blocks), layout.lanes
    for first in range(0, len(params), lanes):
        n_models = min(lanes, len(params) - first)
        clear(block, layout.size)
        models = address(params) + first * layout.n_params
        insert_models(layout, block, address(places), models, address(_LANES), n_models)
        absorb_baseline(layout, block, address(rows.baseline), work.biases)
        for row in range(0, len(rows.targets), _ROWS):
            n_rows = min(_ROWS, len(rows.targets) - row)
            x = rows_from(rows, row)
            if layers is None:
                forward(layout, block, x, rows.sparse, n_rows, work)
            else:
                forward_layers(layout, layers, block, x, rows.sparse, address(rows.baseline), n_rows, work)
            for lane in range(n_models):
                for o in range(layout.outputs):
                    source = work.outputs + (o * OUTPUT_STRIDE + lane)
                    target = _outputs_of(outputs, first + lane, o) + row
                    for i in range(n_rows):
                        target[i] = source[i * lanes]
        for lane in range(n_models):  # The sparse path may never have read the weight that diverged.
            if not _all_finite(address(params) + (first + lane) * layout.n_params, layout.n_params):
                for o in range(layout.outputs):
                    for i in range(len(rows.targets)):
                        outputs[first + lane, o, i] = np.nan


@inlined
def _outputs_of(outputs: np.ndarray, model: int, output: int) -> Address:
    return address(outputs) + (model * outputs.shape[1] + output) * outputs.shape[2]


@routine
def _all_finite(values: Address, count: int) -> bool:
    finite = True
    for i in range(count):
        finite &= abs(values[i]) < np.float32(np.inf)
    return finite


@summing
def _sum(values: Address, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total


@routine
def _count_positive(values: Address, count: int) -> int:
    total = 0
    for i in range(count):
        total += values[i] > np.float32(0)
    return total


@inlined
def _f1(hits: int, errors: int) -> float:
    return 2 * hits / max(1, 2 * hits + errors)


@inlined
def _mark_diverged(scores: np.ndarray, model: int) -> None:
    for metric in range(scores.shape[1]):
        scores[model, metric] = np.nan


@kernel
def _score_binary(outputs: np.ndarray, edges: np.ndarray, spare: np.ndarray, scores: np.ndarray) -> None:
    negatives, n_rows, losses = edges[1], edges[2], address(spare)
    for model in range(len(outputs)):
        logits = _outputs_of(outputs, model, 0)
        if not _all_finite(logits, n_rows):
            _mark_diverged(scores, model)
            continue
        hits = _count_positive(logits + negatives, n_rows - negatives)
        false_alarms = _count_positive(logits, negatives)
        errors = false_alarms + n_rows - negatives - hits
        for i in range(n_rows):
            losses[i] = logits[i] if i < negatives else -logits[i]
        for i in range(0, n_rows, STRIP):
            store(losses + i, softplus(load_strip(losses + i)))
        scores[model, 0] = 1 - errors / n_rows
        scores[model, 1] = _f1(hits, errors)
        scores[model, 2] = (_f1(hits, errors) + _f1(negatives - false_alarms, errors)) / 2
        scores[model, 3] = -_sum(losses, n_rows) / n_rows


@kernel
def _score_multiclass(outputs: np.ndarray, edges: np.ndarray, counts: np.ndarray, scores: np.ndarray) -> None:
    """Leave log-probabilities in place of the logits."""
    (_, classes, stride), n_rows = outputs.shape, edges[-1]
    hits, named = address(counts), address(counts) + classes
    for model in range(len(outputs)):
        logits = _outputs_of(outputs, model, 0)
        if not _all_finite(logits, classes * stride):
            _mark_diverged(scores, model)
            continue
        for c in range(classes):
            hits[c] = named[c] = 0
        for i in range(n_rows):
            best, top = 0, logits[i]
            for c in range(1, classes):
                logit = logits[c * stride + i]
                best, top = (c if logit > top else best), max(top, logit)
            named[best] += 1
            hits[best] += (edges[best] <= i) & (i < edges[best + 1])
        log_softmax(logits, classes, stride, n_rows)
        correct, held, f1, likelihood = 0, 0, 0.0, 0.0
        for c in range(classes):
            size = edges[c + 1] - edges[c]
            correct, held = correct + hits[c], held + (size > 0)
            f1 += _f1(hits[c], named[c] + size - 2 * hits[c])
            likelihood += _sum(logits + (c * stride + edges[c]), size)
        scores[model, 0], scores[model, 1], scores[model, 2] = (
            correct / n_rows,
            f1 / held,
            likelihood / n_rows,
        )


@kernel
def _score_auc(
    task: int, outputs: np.ndarray, edges: np.ndarray, spare: np.ndarray, scores: np.ndarray
) -> None:
    """Fill the last metric, from outputs sorted within their own class, and before it, and after it."""
    n_rows = edges[-1]
    for model in range(len(outputs)):
        if math.isnan(scores[model, 0]):
            continue
        total, held = 0.0, 0
        for output in range(outputs.shape[1]):
            c = output if task == MULTICLASS else 1
            low, high, values = edges[c], edges[c + 1], _outputs_of(outputs, model, output)
            if high > low:
                wins = _count_wins(values + low, high - low, values, low, address(spare))
                wins += _count_wins(values + low, high - low, values + high, n_rows - high, address(spare))
                total, held = total + wins / ((high - low) * (n_rows - high + low)), held + 1
        scores[model, -1] = total / held


@routine
def _count_wins(ours: Address, n_ours: int, theirs: Address, n_theirs: int, spare: Address) -> float:
    """Count the pairs from two sorted lists in which our value is the greater, a tie as half.

    A strip of our values beats all theirs before `low` and none from `high` on, and meets the few between
    by vector comparisons. A plain merge would wait for each comparison before it could load the next pair.
    """
    first = low = high = twice = 0
    while first < n_ours:
        count = STRIP if first + STRIP <= n_ours else 1
        least, most = ours[first], ours[first + count - 1]
        while low < n_theirs and theirs[low] < least:
            low += 1
        while high < n_theirs and theirs[high] <= most:
            high += 1
        twice += count * (low + high)
        if least < most:
            strip = load_strip(ours + first)
            for start in range(low, high, _EXACT_COUNT):
                lead = strip_of(0.0)
                for j in range(start, min(high, start + _EXACT_COUNT)):
                    lead += where_less(theirs[j], strip, 1.0, 0.0) - where_less(strip, theirs[j], 1.0, 0.0)
                store(spare, lead)
                twice += int(_sum(spare, STRIP))
        first += count
    return twice / 2


@kernel
def _score_regression(
    outputs: np.ndarray, targets: np.ndarray, variance: float, scale: float, scores: np.ndarray
) -> None:
    n_rows = len(targets)
    for model in range(len(outputs)):
        predictions = _outputs_of(outputs, model, 0)
        if not _all_finite(predictions, n_rows):
            _mark_diverged(scores, model)
            continue
        squared, absolute = _sum_errors(predictions, address(targets), n_rows)
        scores[model, 0] = 1 - squared / n_rows / variance
        scores[model, 1] = -scale * math.sqrt(squared / n_rows)
        scores[model, 2] = -scale * absolute / n_rows


@summing
def _sum_errors(predictions: Address, targets: Address, count: int) -> tuple[float, float]:
    squared = absolute = 0.0
    for i in range(count):
        error = np.float64(predictions[i] - targets[i])
        squared, absolute = squared + error * error, absolute + abs(error)
    return squared, absolute
