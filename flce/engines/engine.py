"""What the federated loop asks of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.scoring.columns import score_outputs
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.training.batches import Batches
from flce.training.job import Job
from flce.training.strategies import weighted_mean


class Engine(ABC):
    """Trains clients and scores models. Tensors are float32 on the job's device; arrays are on the host.

    `params` is always (coalitions, params): a flat model per coalition, which must be left unchanged.
    """

    name: ClassVar[str]

    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        self.job = job
        self.clients = clients
        """The rows that it trains on: every client's if they are pooled, or one client's."""
        self.sizes = np.array([len(samples) for samples in clients])
        self._targets = cache(lambda rows: torch.tensor(rows.targets, device=job.device))

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        """Return why this engine cannot run a job, if it cannot."""
        return None

    @classmethod
    def warm_up(cls, job: Job) -> None:
        """Compile or load the code that a job needs. This is not counted in a valuation's time."""

    @abstractmethod
    def capacity(self) -> int:
        """Return the most coalitions to train at once. Scores are cached after each such chunk."""

    def mean_capacity(self) -> int:
        """Return the same for a server that asks only for `mean_update`."""
        return self.capacity()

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
        """Return how many rounds to pass to `average_rounds`: 1 if several at once are no faster."""
        return 1

    def average_rounds(
        self, params: Tensor, weights: np.ndarray, batches: Sequence[Sequence[Batches]]
    ) -> Tensor:
        """Add the mean update in each of several rounds. Return the models (rounds, coalitions, params)."""
        return torch.stack([params := params + self.mean_update(params, weights, steps) for steps in batches])

    @abstractmethod
    def predict(self, params: Tensor, rows: Samples) -> Tensor:
        """Return each model's logits or predictions for some rows, as (coalitions, rows, outputs).

        An engine prepares rows once and keeps them, so pass the same object every time.
        """

    def predict_in_groups(self, params: Tensor, rows: Samples) -> Iterator[Tensor]:
        """Yield the result of `predict` for a few models at a time, which bounds the memory."""
        room = 2**24 if params.is_cuda else 2**21
        for group in params.split(max(1, room // (len(rows) * self.job.schema.n_outputs))):
            yield self.predict(group, rows)

    def score(self, params: Tensor, rows: Samples) -> Tensor:
        """Return every test metric of each model on some rows, as float64 (coalitions, metrics)."""
        targets, schema, extra = self._targets(rows), self.job.schema, self.job.own_metric
        groups = self.predict_in_groups(params, rows)
        return torch.cat([score_outputs(outputs, targets, schema, extra) for outputs in groups])

    def score_in_detail(self, params: Tensor, rows: Samples, test_set: ServerTestSet) -> np.ndarray:
        """Return (coalitions, entries, metrics): the scores on a test set, with their noise and parts."""
        return np.concatenate([test_set.score(outputs) for outputs in self.predict_in_groups(params, rows)])
