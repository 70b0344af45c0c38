"""Scoring models on test rows: the server's own, or those that the clients hold.

Scores are (models, entries, metrics). A `Breakdown` names the entries; the first is the score on all rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from flce.core.breakdown import Breakdown
from flce.data.federation import Samples
from flce.engines.engine import Engine
from flce.federated.pooled_group import concordances
from flce.scoring.scorer import Scorer
from flce.scoring.tallies import (
    TargetSummary,
    summarise_targets,
)
from flce.training.job import Job


class TestSet(ABC):
    breakdown: Breakdown
    digest: str
    """A fingerprint of the test rows, and of how their scores are combined."""
    targets: TargetSummary
    """A summary of the targets of all test rows."""
    rows: Samples | None = None
    """The test rows, if the server holds them."""
    rows_by_site: Mapping[str, int] = {}
    floats_per_scoring = 0
    """How many parameters, over all models, to collect for one call to score. 0 means: do not wait."""

    @abstractmethod
    def score(self, params: Tensor) -> Tensor:
        """Return the first entries: the scores on all rows, and on each site's."""

    def score_in_detail(self, params: Tensor, wanted: np.ndarray | None = None) -> Tensor:
        """Return every entry of the breakdown. Only those of `wanted` (models, metrics) need be right."""
        return self.score(params)

    def score_one_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        """Return the entries (models, entries) of a single metric."""
        return self.score_in_detail(params)[..., metric].cpu().numpy()

    @abstractmethod
    def constant_scores(self) -> np.ndarray:
        """Return (entries, metrics): the scores of the constant prediction that is best by each metric."""

    @abstractmethod
    def regression_concordance(self, params: Tensor) -> np.ndarray:
        """Return the share of pairs of test rows that each regression model puts in the right order."""


class ServerTestSet(TestSet):
    """The server holds one test set."""

    def __init__(self, job: Job, rows: Samples, engine: Callable[[], Engine]) -> None:
        self._job, self._rows, self._engine = job, rows, engine
        self.rows = rows
        self.digest, self.targets = rows.digest, summarise_targets(rows.targets, job.schema)
        self._scorer = Scorer(job.schema, rows, job.own_metric)
        self.breakdown = self._scorer.breakdown

    def score(self, params: Tensor) -> Tensor:
        return self._engine().score(params, self._rows)[:, None]

    def score_in_detail(self, params: Tensor, wanted: np.ndarray | None = None) -> Tensor:
        if wanted is None:
            return torch.from_numpy(self._engine().score_in_detail(params, self._rows, self._scorer))
        entries = np.empty((len(params), self.breakdown.size, wanted.shape[1]))
        for metrics in np.unique(wanted, axis=0):
            models, scorer = (wanted == metrics).all(axis=1), self._scorer.only(*np.flatnonzero(metrics))
            entries[models] = self._engine().score_in_detail(params[models], self._rows, scorer)
        return torch.from_numpy(entries)

    def score_one_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        return self._engine().score_in_detail(params, self._rows, self._scorer.only(metric))[..., metric]

    def constant_scores(self) -> np.ndarray:
        return self._scorer.constant_scores()

    def regression_concordance(self, params: Tensor) -> np.ndarray:
        return concordances(self._engine(), params, self._rows)
