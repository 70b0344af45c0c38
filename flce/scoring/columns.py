"""Scoring outputs on all rows by every metric of a result. This is the compiled kernels' oracle."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flce.core.tasks import TASK_METRICS
from flce.data.schema import Schema
from flce.scoring.metrics.catalogue import all_metrics
from flce.scoring.metrics.metric import Metric

if TYPE_CHECKING:
    from torch import Tensor


def metric_columns(schema: Schema, extra: Metric | None = None) -> list[Metric]:
    """Return the task's usual metrics, and then the one that the user asked for, if any."""
    usual = [all_metrics()[name]() for name in TASK_METRICS[schema.task]]
    return [*usual, extra] if extra else usual


def score_outputs(outputs: Tensor, targets: Tensor, schema: Schema, extra: Metric | None = None) -> Tensor:
    """Score outputs (models, rows, outputs) as float64 (models, metrics).

    A model with any output that is not finite has diverged, and scores NaN throughout.
    """
    import torch

    scores = [metric(outputs, targets, schema) for metric in metric_columns(schema, extra)]
    finite = outputs.flatten(1).abs().amax(dim=1, keepdim=True).isfinite()
    return torch.stack(scores, dim=1).where(finite, torch.nan)
