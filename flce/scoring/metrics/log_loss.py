"""Minus the logarithm of the probability that a model gives to the true target."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.core.tasks import DENSE_TASKS
from flce.data.schema import Schema
from flce.scoring.metrics.metric import RowMetric
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.sums import Sums, ratio
from flce.scoring.sums.targets import TargetSummary
from flce.scoring.sums.tensors import mean, mean_over_positions
from flce.scoring.sums.times import cox_costs

if TYPE_CHECKING:
    from torch import Tensor


class LogLoss(RowMetric):
    """For survival times it is Cox's partial likelihood, for each event."""

    name, reads = "log-loss", "loss"
    meaning = "a penalty for being sure of wrong answers, with a minus sign, so that 0 is perfect"
    tasks = ("binary", "multiclass", "multilabel", "survival", *DENSE_TASKS)

    def by_row(self, outputs: Outputs) -> np.ndarray:
        targets = outputs.targets
        if outputs.schema.task == "survival":
            return cox_costs(outputs.values[:, 0], targets)
        if outputs.schema.task == "multiclass":
            return -outputs.log_probabilities()[:, targets, np.arange(len(targets))]
        against = outputs.values[:, 0] * (1 - 2 * targets).astype(np.float32)
        return np.asarray(np.maximum(against, 0) + np.log(1 + np.exp(-np.abs(against))))

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return ratio(part["loss"], total.get("events", total["rows"]))

    def sum_constants(self, constants: np.ndarray, targets: TargetSummary, schema: Schema) -> np.ndarray:
        if schema.task == "survival":
            return np.tile(targets.by_set[:, 3], (len(constants), 1))
        return super().sum_constants(constants, targets, schema)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        from torch.nn import functional

        from flce.models.losses import cox_loss

        if schema.task in DENSE_TASKS:
            return -mean_over_positions(outputs, "loss", schema)
        if schema.task == "survival":
            return -cox_loss(outputs[..., 0].double(), targets.double())
        if schema.task == "multiclass":
            return mean(outputs.log_softmax(dim=2).mT.gather(1, targets.expand(len(outputs), 1, -1))[:, 0])
        signs = 1 - 2 * targets.reshape(len(targets), -1).T
        return -mean(functional.softplus(outputs.mT * signs).flatten(1))
