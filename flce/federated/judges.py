"""Scoring models on test rows: the server's own, or those that the clients hold.

Scores are (models, 1 + blocks, metrics). The first entry of the middle axis is the score on all test rows,
and the others are those on each block of them, such as one client's.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.engine import Engine
from flce.federated.pooled import concordances
from flce.federated.tallies import (
    TargetSummary,
    summarise_targets,
)
from flce.training.job import Job
from flce.training.metrics import constant_scores


class Judge(ABC):
    blocks: tuple[str, ...] = ()
    digest: str
    """A fingerprint of the test rows, and of how their scores are combined."""
    targets: TargetSummary
    """A summary of the targets of all test rows."""
    floats_per_scoring = 0
    """How many parameters, over all models, to collect for one call to score. 0 means: do not wait."""

    @abstractmethod
    def score(self, params: Tensor) -> Tensor: ...

    @abstractmethod
    def constant_scores(self) -> np.ndarray:
        """Return (1 + blocks, metrics): the scores of the constant prediction that is best by each metric."""

    @abstractmethod
    def regression_concordance(self, params: Tensor) -> np.ndarray:
        """Return the share of pairs of test rows that each regression model puts in the right order."""


class ServerJudge(Judge):
    """The server holds one test set."""

    def __init__(self, job: Job, rows: Samples, engine: Callable[[], Engine]) -> None:
        self._job, self._rows, self._engine = job, rows, engine
        self.digest, self.targets = rows.digest, summarise_targets(rows.targets, job.schema)

    def score(self, params: Tensor) -> Tensor:
        return self._engine().score(params, self._rows)[:, None]

    def constant_scores(self) -> np.ndarray:
        targets, own = torch.tensor(self._rows.targets), self._job.own_metric
        scores = constant_scores(targets, self._job.schema).tolist()
        return np.array([[*scores, own.constant_score(targets)] if own else scores])

    def regression_concordance(self, params: Tensor) -> np.ndarray:
        return concordances(self._engine(), params, self._rows)
