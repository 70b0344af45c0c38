"""What scores models' outputs, whatever kind of model made them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from flce.core.breakdown import Breakdown
from flce.data.federation import Samples, Weighting
from flce.data.schema import Schema
from flce.scoring.columns import metric_columns
from flce.scoring.metrics.metric import Metric
from flce.scoring.sums.targets import TargetSummary

if TYPE_CHECKING:  # Summaries are scored without torch.
    from torch import Tensor

    from flce.scoring.sites.divided_rows import DividedRows


class TestSet(ABC):
    rows: Sequence[Samples]
    """The rows that outputs must be for, one part after another. There are none if they are at live sites."""
    breakdown: Breakdown
    """It names the entries of a score. The first is the score on all rows."""
    targets: TargetSummary
    """A summary of the targets of all test rows."""
    digest: str
    """A fingerprint of the test rows, and of how their scores are combined."""
    weighting: Weighting | None = None
    """How the sites count, if the clients hold the rows."""
    rows_by_site: Mapping[str, int] = {}
    held_by_sites: Mapping[str, DividedRows] = {}
    """Each site's test rows, if they are in this process."""

    def __init__(self, schema: Schema, extra: Metric | None) -> None:
        """`extra` is scored beside the task's usual metrics."""
        self.schema, self.extra = schema, extra
        self.metrics = tuple(metric.name for metric in metric_columns(schema, extra))
        self.own_metric = extra.name if extra else None

    @property
    def class_counts(self) -> dict[str, int]:
        """The test rows of each class. It is empty unless each row has one class."""
        if self.schema.task not in ("binary", "multiclass"):
            return {}
        return dict(zip(self.schema.classes, map(int, self.targets.sums), strict=True))

    @abstractmethod
    def score(self, outputs: Tensor) -> np.ndarray:
        """Turn outputs (models, rows, outputs) into (models, entries, metrics). A diverged model gets NaN."""

    @abstractmethod
    def constant_scores(self, only: str | None = None) -> np.ndarray:
        """Return (entries, metrics): the scores of the constant prediction that is best by each metric.

        With `only`, no other metric need have its noise and parts.
        """
