"""What scores flat models. This module imports no torch, so that results can be verified without it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.errors import InputError, WrongTask

if TYPE_CHECKING:
    from torch import Tensor, nn

    from flce.scoring.metrics.metric import Metric
    from flce.scoring.test_sets.test_set import TestSet


class RunnableModel(NamedTuple):
    """A torch model that flat models can be loaded into."""

    module: nn.Module
    tensors: Sequence[Tensor]
    """The module's own, in the order of a flat model."""
    run: Callable[[nn.Module, Tensor], Tensor]
    """It gives a copy of the module some features, and returns its logits or predictions."""


class Scorer:
    """Scores flat models (models, params). This base has no metrics, and only says what is missing."""

    metrics: tuple[str, ...] = ()
    """The names of the columns of `score`."""
    own_metric: str | None = None
    """The one of them that is scored only on request."""
    breakdown = Breakdown()
    """What `score_in_detail` knows of each score."""
    test_set: TestSet | None = None
    """What the models' outputs are scored on, unless the scores come from elsewhere."""
    floats_per_scoring = 0
    """How many parameters, over all models, to collect for one call to score. 0 means: do not wait."""
    why_unscored = "This utility needs a test set. Give --test, or choose --utility cosine-gradient."
    """What to tell a user who asks for a metric when there are none."""

    def score(self, params: Tensor) -> np.ndarray:
        """Return the scores (models, metrics) on all test rows."""
        raise InputError(self.why_unscored)

    def score_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        """Return one metric's entries (models, entries), as `breakdown` names them."""
        return self.score(params)[:, [metric]]

    def concordance(self, params: Tensor) -> np.ndarray:
        """Return the share of pairs of test rows that each model puts in the right order; NaN if unknown."""
        if "auc" not in self.metrics:
            return np.full(len(params), np.nan)
        return self.score(params)[:, self.metrics.index("auc")]

    def recalls(self, params: Tensor) -> np.ndarray:
        """Return each model's recall (models, classes) of each class that the test set holds."""
        if self.test_set is None or self.breakdown.sites or not self.breakdown.classes:
            raise WrongTask(
                "This method scores each class, so it needs a task with classes, a torch model, and one test "
                "set at the server. Use a method such as multi-round."
            )
        counts = self.test_set.targets.sums
        parts = self.score_in_detail(params, self.metrics.index("accuracy"))[:, self.breakdown.at_classes]
        return np.asarray(parts[:, counts > 0] * counts.sum() / counts[counts > 0])

    def runnable_model(self) -> RunnableModel | None:
        """Return the torch model that is run on the server's test rows, if there is one."""
        return None

    def with_metric(self, metric: Metric) -> Scorer:
        """Return a scorer that has one more metric."""
        raise InputError(f"The utility {metric.name} needs the model's outputs. Give a model and a test set.")

    def _use(self, test_set: TestSet) -> None:
        self.test_set, self.breakdown = test_set, test_set.breakdown
        self.metrics, self.own_metric = test_set.metrics, test_set.own_metric
