"""The share of right answers: over all rows, or within each class."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.core.tasks import DENSE_TASKS
from flce.data.schema import Schema
from flce.scoring.metrics.metric import SummedMetric
from flce.scoring.sums.sums import Sums, mean_over_classes, ratio
from flce.scoring.sums.tensors import labels_held, mean_over_positions

if TYPE_CHECKING:
    from torch import Tensor


class Accuracy(SummedMetric):
    name = "accuracy"
    meaning = "the part of the test rows that it gets right, from 0 to 1"
    tasks = ("binary", "multiclass", "multilabel", *DENSE_TASKS)

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return ratio(part["rows"] - part["hits"].sum(axis=-1), total["rows"])

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        if schema.task in DENSE_TASKS:
            return mean_over_positions(outputs, "hits", schema)
        if schema.task == "multiclass":
            return (outputs.argmax(dim=2) == targets).sum(dim=1).double() / len(targets)
        is_wrong = (outputs.mT > 0) != labels_held(targets, schema)
        return 1 - is_wrong.sum(dim=(1, 2)).double() / targets.numel()


class BalancedAccuracy(SummedMetric):
    name = "balanced-accuracy"
    meaning = "the part of each class that it gets right, averaged so that rare ones count fully"
    tasks = ("binary", "multiclass")

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return mean_over_classes(ratio(part["actual"] - part["hits"], total["actual"]), total)
