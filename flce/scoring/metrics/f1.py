"""F1 = 2 · hits / (2 · hits + errors) = 1 − errors / (actual + named)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.data.schema import Schema
from flce.scoring.metrics.metric import SummedMetric
from flce.scoring.sums.sums import Sums, mean_over_classes, ratio
from flce.scoring.sums.tensors import hits_and_errors, labels_held

if TYPE_CHECKING:
    from torch import Tensor


class F1(SummedMetric):
    """That of the positive class, or of all labels pooled."""

    name = "f1"
    meaning = "how well it finds the cases of interest without false alarms, from 0 to 1"
    tasks = ("binary", "multilabel")

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return _shortfall_by_class(part, total)[..., 1]

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        hits, errors = hits_and_errors(outputs, targets, schema)
        return _f1(hits.sum(dim=1), errors.sum(dim=1))


class MacroF1(SummedMetric):
    """The mean over the classes or labels that the test rows hold."""

    name = "macro-f1"
    meaning = "how well it finds each class without false alarms, averaged over the classes, from 0 to 1"
    tasks = ("binary", "multiclass", "multilabel")

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return mean_over_classes(_shortfall_by_class(part, total), total)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        hits, errors = hits_and_errors(outputs, targets, schema)
        if schema.task == "binary":
            return (_f1(hits, errors) + _f1(len(targets) - errors - hits, errors))[:, 0] / 2
        return _f1(hits, errors).sum(dim=1) / labels_held(targets, schema).any(dim=1).sum().clamp(min=1)


def _shortfall_by_class(part: Sums, total: Sums) -> np.ndarray:
    """A class that is neither held nor named has no errors."""
    return ratio(part["actual"] + part["named"] - 2 * part["hits"], total["actual"] + total["named"])


def _f1(hits: Tensor, errors: Tensor) -> Tensor:
    return 2 * hits / (2 * hits + errors).clamp(min=1)
