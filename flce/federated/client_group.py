"""A federation's clients as the server sees them: all that it can ask of them, wherever their rows are."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from flce.core.member import Member
from flce.data.federation import Samples
from flce.engines.engine import Engine
from flce.federated.draws import Draws
from flce.scoring.sites.report import Report, ReportForm
from flce.training.job import Job


class ClientGroup(ABC):
    """Every client at once, so that they can work at the same time, or be fused on one engine.

    `params` is always (coalitions, params): a flat model per coalition, which must be left unchanged.
    """

    engine_name: str
    engine: Engine
    """It runs models on rows that are in this process, such as the server's test rows."""
    pooled_rows: Sequence[Samples] | None = None
    """Each member's training rows, if they are all in this process."""
    averages_updates: bool
    """Whether `mean_update`, `rounds_at_once` and `average_rounds` may be used, which save memory."""
    floats_per_scoring = 0
    """How many parameters, over all models, to collect for one call to score. 0 means: do not wait."""

    def __init__(self, job: Job, members: Sequence[Member]) -> None:
        self.job = job
        self.members = members
        self.names = tuple(member.name for member in members)
        self.sizes = np.array([member.n_rows for member in members])
        self.draws = Draws([member.digest for member in members], job.training.seed)

    @property
    def device(self) -> torch.device:
        """Where new `params` belong. It is the job's device, unless that has failed."""
        return self.job.device

    @abstractmethod
    def capacity(self, *, mean_only: bool = False) -> int:
        """Return the most coalitions to train at once. With `mean_only`, only `mean_update` is asked for."""

    @abstractmethod
    def updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        """Return what each member (coalitions, clients) sends in a round, as (coalitions, clients, params).

        The absent get zeros.
        """

    @abstractmethod
    def mean_update(self, params: Tensor, weights: np.ndarray, number: int) -> Tensor:
        """Return the mean of `updates` by float32 weights (coalitions, clients), if `averages_updates`."""

    def rounds_at_once(self, members: np.ndarray) -> int:
        """Return how many rounds to pass to `average_rounds`: 1 if several at once are no faster."""
        return 1

    def average_rounds(self, params: Tensor, weights: np.ndarray, numbers: range) -> Tensor:
        """Add the mean update in each of several rounds. Return the models (rounds, coalitions, params)."""
        return torch.stack([params := params + self.mean_update(params, weights, n) for n in numbers])

    @abstractmethod
    def reports(self, params: Tensor, form: ReportForm) -> dict[str, Report]:
        """Have each client that holds test rows score the models on them."""

    @abstractmethod
    def order_test_rows(self, params: Tensor) -> dict[str, np.ndarray]:
        """Return, by client that holds test rows, each regression model's concordance on them."""

    @abstractmethod
    def order_training_rows(self, model: Tensor) -> np.ndarray:
        """Return (clients, 2): a binary model's AUC on each client's training rows, and its variance."""

    def limit_threads(self) -> AbstractContextManager[None]:
        return self.job.limit_threads()
