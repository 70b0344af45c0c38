"""What the federated loop asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from flce.training.batches import Batches
from flce.training.job import Job
from flce.training.metrics import score_outputs
from flce.training.strategies import weighted_mean


class Engine(ABC):
    """Trains clients and scores models. Tensors are float32 on the job's device; arrays are on the host.

    `params` is always (coalitions, params): a flat model per coalition, which must be left unchanged.
    """

    name: ClassVar[str]

    def __init__(self, job: Job) -> None:
        self.job = job

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        """Return why this engine cannot run a job, if it cannot."""
        return None

    @classmethod
    def warm_up(cls, job: Job) -> None:
        """Compile or load the code that a job needs. This is not counted in a valuation's time."""

    @abstractmethod
    def capacity(self) -> int:
        """Return the most coalitions to train at once. A finished chunk is what a killed run keeps."""

    @abstractmethod
    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        """Train each member (coalitions, clients) from its coalition's model, with a fresh optimiser.

        Return local minus global parameters, as (coalitions, clients, params), with zeros for the absent.
        """

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        """Return the mean of `updates` by float32 weights (coalitions, clients); 0 means absent."""
        updates = self.updates(params, weights > 0, batches)
        return weighted_mean(updates, torch.as_tensor(weights, device=params.device))

    def rounds_at_once(self, members: np.ndarray) -> int:
        """Return how many rounds `average_rounds` should get; 1 if it gains nothing over single rounds."""
        return 1

    def average_rounds(
        self, params: Tensor, weights: np.ndarray, batches: Sequence[Sequence[Batches]]
    ) -> Tensor:
        """Add the mean update in each of several rounds. Return the models (rounds, coalitions, params)."""
        trail = accumulate(
            batches, lambda models, steps: models + self.mean_update(models, weights, steps), initial=params
        )
        return torch.stack(list(trail)[1:])

    @abstractmethod
    def predict(self, params: Tensor) -> Tensor:
        """Return each model's logits or predictions on the test set, as (coalitions, rows, outputs)."""

    def score(self, params: Tensor) -> Tensor:
        """Return every test metric of each model as float64 (coalitions, metrics), in bounded memory."""
        federation, own_metric, targets = self.job.federation, self.job.own_metric, self._test_targets
        room = 2**24 if params.is_cuda else 2**21
        scores = []
        for group in params.split(max(1, room // (len(targets) * federation.n_outputs))):
            outputs = self.predict(group)
            columns = score_outputs(outputs, targets, federation)
            scores.append(torch.column_stack([columns, own_metric(outputs)]) if own_metric else columns)
        return torch.cat(scores)

    @cached_property
    def _test_targets(self) -> Tensor:
        assert self.job.federation.test is not None
        return torch.tensor(self.job.federation.test.targets, device=self.job.device)
