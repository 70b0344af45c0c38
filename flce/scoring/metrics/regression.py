"""A regression's errors, in the target's unit. With several outputs, the unit is a standard deviation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.data.schema import Schema
from flce.scoring.metrics.metric import RowMetric
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.sums import Sums, ratio
from flce.scoring.sums.targets import TargetSummary
from flce.scoring.sums.tensors import mean

if TYPE_CHECKING:
    from torch import Tensor


class _Squared(RowMetric):
    reads = "squared"
    tasks = ("regression", "multioutput")

    def by_row(self, outputs: Outputs) -> np.ndarray:
        return _row_errors(outputs) ** 2

    def sum_constants(self, constants: np.ndarray, targets: TargetSummary, schema: Schema) -> np.ndarray:
        rows, first, second = targets.by_set.T[:3]
        return np.asarray(schema.target_scale**2 * (second - 2 * constants * first + constants**2 * rows))


class R2(_Squared):
    """With several outputs, it is the mean over those that vary."""

    name, is_negated, needs_two_targets = "r2", False, True
    meaning = "the part of the variation in the true values that it predicts: 0 is guessing, and 1 is perfect"

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        spread = total["target_squared"] - total["target"] ** 2 / total["rows"]
        return ratio(part["squared"], np.where(spread > 1e-12 * total["target_squared"], spread, 0))

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        variances = targets.reshape(len(targets), -1).double().var(dim=0, correction=0)
        r2, varies = 1 - _errors(outputs, targets).square().mean(dim=1) / variances, variances > 0
        if schema.task == "regression":
            return r2[:, 0]
        return r2.where(varies, 0).sum(dim=1) / varies.sum().clamp(min=1)


class RootMeanSquaredError(_Squared):
    name = "rmse"
    meaning = "its typical error, in which large errors weigh more, with a minus sign"

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return ratio(part["squared"], np.sqrt(np.abs(total["squared"]) * total["rows"]))

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        return -schema.target_scale * mean(_errors(outputs, targets).square().flatten(1)).sqrt()


class MeanAbsoluteError(RowMetric):
    name, reads = "mae", "absolute"
    meaning = "its average error, with a minus sign"
    tasks = ("regression", "multioutput")

    def by_row(self, outputs: Outputs) -> np.ndarray:
        return np.abs(_row_errors(outputs))

    def sum_constants(self, constants: np.ndarray, targets: TargetSummary, schema: Schema) -> np.ndarray:
        """They are exact at the summary's anchors, and interpolated between them."""
        by_set = [np.interp(constants[:, 0], targets.anchors, sums[3:]) for sums in targets.by_set]
        return schema.target_scale * np.column_stack(by_set)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        return -schema.target_scale * mean(_errors(outputs, targets).abs().flatten(1))


def _row_errors(outputs: Outputs) -> np.ndarray:
    return np.multiply(outputs.values[:, 0] - outputs.targets, outputs.schema.target_scale, dtype=float)


def _errors(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets.reshape(len(targets), -1)).double()
