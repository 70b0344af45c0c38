"""The test set that the server holds."""

import copy
import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flce.core.breakdown import Breakdown
from flce.core.errors import InputError
from flce.data.federation import Samples
from flce.data.name_order import in_reading_order
from flce.data.schema import Schema
from flce.scoring.columns import metric_columns, score_outputs
from flce.scoring.constants import constant_outputs
from flce.scoring.entries import break_down, jackknife
from flce.scoring.metrics.metric import Metric, SummedMetric
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.row_sets import RowSets, assign_blocks
from flce.scoring.sums.targets import summarise_targets
from flce.scoring.test_sets.test_set import TestSet

_NUMBERS_AT_ONCE = 2**16
"""Arrays of this size stay in the CPU's cache."""


class ServerTestSet(TestSet):
    def __init__(self, schema: Schema, rows: Samples, extra: Metric | None = None) -> None:
        super().__init__(schema, extra)
        self.rows, self.digest, self._targets = [rows], rows.digest, rows.targets
        self._columns = metric_columns(schema, extra)
        self.wanted = self.metrics
        """The metrics that are broken down."""
        blocks = assign_blocks(len(rows), rows.groups) if rows.blocks is None else rows.blocks
        n_blocks = int(blocks.max()) + 1
        classes = tuple(schema.classes) if rows.targets.ndim == 1 else ()
        labels = [] if rows.slices is None else rows.slices.tolist()
        names = {name: number for number, name in enumerate(in_reading_order(set(labels)))}
        slices = np.array([names[label] for label in labels], dtype=int)
        ways = [(blocks, n_blocks), (rows.targets, len(classes)), (slices, len(names))]
        self._sets = RowSets(len(rows), ways)
        self.order = self._sets.order
        """The order of the rows that `break_down_ordered` takes."""
        content = hashlib.sha256(np.append(blocks, slices).astype("<i8").tobytes()).hexdigest()
        self.breakdown = Breakdown((), n_blocks, classes, tuple(map(str, names)), 1, content, rows.dealt_from)
        self.targets = summarise_targets(rows.targets, schema, self._sets)

    def only(self, *metrics: int) -> "ServerTestSet":
        """Return a copy that saves time by breaking down these metrics alone."""
        test_set = copy.copy(self)
        test_set.wanted = tuple(self.metrics[metric] for metric in metrics)
        return test_set

    def score(self, outputs: Tensor) -> np.ndarray:
        scores = self.score_all_rows(outputs).cpu().numpy()
        return self.break_down_ordered(outputs.cpu().numpy().swapaxes(1, 2)[..., self.order], scores)

    def score_all_rows(self, outputs: Tensor) -> Tensor:
        """Return just the scores (models, metrics) on all rows."""
        targets = torch.tensor(self._targets, device=outputs.device)
        return score_outputs(outputs, targets, self.schema, self.extra)

    def constant_scores(self, only: str | None = None) -> np.ndarray:
        targets = torch.tensor(self._targets)
        entries = np.full((self.breakdown.size, len(self.metrics)), np.nan)
        usual = constant_outputs(targets, self.schema)
        for column, metric in enumerate(self._columns):
            if best := metric.best_constant(usual, targets, self.schema):
                constant, entries[0, column] = best
                if only in (None, metric.name):
                    ordered = constant.expand(1, len(targets), -1).numpy().swapaxes(1, 2)[..., self.order]
                    entries[:, column] = self._break_down([metric], ordered, entries[:1, [column]])[0, :, 0]
        return entries

    def break_down_ordered(self, outputs: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return every entry, given outputs (models, outputs, rows in `order`) and their scores."""
        entries = np.full((len(scores), self.breakdown.size, len(self.metrics)), np.nan)
        finite = np.flatnonzero(np.isfinite(scores).all(axis=1))
        step = max(1, _NUMBERS_AT_ONCE // outputs[0].size)
        columns = [self.metrics.index(name) for name in self.wanted]
        metrics = [self._columns[column] for column in columns]
        for first in range(0, len(finite), step):
            models = finite[first : first + step]
            found = self._break_down(metrics, outputs[models], scores[models][:, columns])
            entries[models[:, None], :, columns] = found.swapaxes(1, 2)
        entries[:, 0] = scores
        return entries

    @np.errstate(all="ignore")  # Huge outputs overflow, and their entries are then not finite.
    def _break_down(self, metrics: Sequence[Metric], outputs: np.ndarray, scores: np.ndarray) -> np.ndarray:
        entries, summed = np.empty((len(scores), self.breakdown.size, len(metrics))), {}
        for column, metric in enumerate(metrics):
            # Arrays as targets have no sums.
            if isinstance(metric, SummedMetric) and self._targets.ndim == 1:
                summed[column] = metric
            else:
                entries[..., column] = self._call_again(metric, outputs, scores[:, column])
        if summed:
            sums, columns = self.targets.named_sums(self.schema), list(summed)
            ordered = Outputs(outputs, self._targets[self.order], self.schema, self._sets)
            for metric in summed.values():
                if metric.reads not in sums:
                    sums |= metric.sum_outputs(ordered)
            holders = [(self.breakdown, sums)]
            entries[..., columns] = break_down(holders, [*summed.values()], scores[:, columns])[0]
        entries[:, 0] = scores
        return entries

    def _call_again(self, metric: Metric, ordered: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the entries of a metric without a formula. Only one that is a mean over rows has parts."""
        outputs = torch.from_numpy(ordered[..., self.order.argsort()].swapaxes(1, 2))

        def on(rows: np.ndarray) -> np.ndarray:
            try:
                return metric(outputs[:, rows], torch.tensor(self._targets[rows]), self.schema).numpy()
            except InputError:  # A user's metric may be undefined on some rows, such as those of one class.
                return np.full(scores.shape, np.nan)

        (blocks, n_blocks), *ways = self._sets.ways
        entries = [scores[:, None], jackknife(np.stack([on(blocks != b) for b in range(n_blocks)], axis=1))]
        for numbers, count in ways:
            sets = [numbers == number for number in range(count)]
            parts = np.stack([rows.mean() * on(rows) if rows.any() else 0 * scores for rows in sets], axis=1)
            add_up = np.isclose(parts.sum(axis=1), scores, rtol=1e-5, atol=1e-7)
            entries.append(np.where(add_up[:, None], parts, np.nan))
        return np.concatenate(entries, axis=1)
