"""The history of a training that flce runs itself."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np
from torch import Tensor, nn

from flce.core.progress import Progress
from flce.extensions.baselines.inspection import Inspector
from flce.federated.coordinator import Coordinator
from flce.models.feeding import feed_of
from flce.models.flat import state_tensors
from flce.rounds.history import History, Round
from flce.scoring.test_set import TestSet


class TrainedHistory(History):
    """Trains the grand coalition while it is read; each pass trains it again, to the same result."""

    def __init__(
        self,
        coordinator: Coordinator,
        test_set: TestSet | None,
        clients: tuple[str, ...],
        progress: Progress | None = None,
    ) -> None:
        job = coordinator.job
        self.clients, self.client_group, self.test_set = clients, coordinator.client_group, test_set
        self.n_rounds = job.training.rounds
        self.server = coordinator.server
        self.metrics = job.metrics if test_set else ()
        self.own_metric = job.own_metric.name if job.own_metric else None
        self.floats_per_scoring = test_set.floats_per_scoring if test_set else 0
        self.breakdown = test_set.breakdown if test_set else self.breakdown
        if test_set and test_set.rows is not None and self.breakdown.classes:
            counts = np.bincount(test_set.rows.targets, minlength=len(self.breakdown.classes))
            self.class_counts = dict(zip(self.breakdown.classes, counts.tolist(), strict=True))
        self.trained = 0
        """How many coalitions have been trained so far, counting each pass as one."""
        self.order = [self.client_group.names.index(client) for client in clients]
        """For each of `clients`, its position among the client group's members."""
        self._coordinator = coordinator
        self._progress = progress or Progress()

    def __iter__(self) -> Iterator[Round]:
        self.trained += 1
        params, state = self._coordinator.start(1)
        grand = np.ones((1, len(self.clients)), dtype=bool)
        self._progress.start("Rounds", self.n_rounds)
        for number in range(1, self.n_rounds + 1):
            with self.limit_threads():
                played = self._coordinator.play_in_full(params, state, grand, number)
            updates, weights = played.updates[0, self.order], played.weights[0, self.order]
            yield Round(number, params[0], updates, weights, played.strategy_state, played.params[0])
            params, state = played.params, played.state
            self._progress.advance(1)

    def score(self, params: Tensor) -> np.ndarray:
        assert self.test_set is not None
        with self.limit_threads():
            return self.test_set.score(params)[:, 0].cpu().numpy()

    def score_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        assert self.test_set is not None
        with self.limit_threads():
            return self.test_set.score_one_in_detail(params, metric)

    def concordance(self, params: Tensor) -> np.ndarray:
        if self.test_set is None or self.client_group.job.schema.task != "regression":
            return super().concordance(params)
        with self.limit_threads():
            return self.test_set.regression_concordance(params)

    def inspector(self) -> Inspector:
        if self.test_set is None or self.test_set.rows is None:
            return super().inspector()
        job, pooled = self.client_group.job, self.client_group.pooled_rows
        tensors, clients = list(state_tensors(job.model).values()), pooled and [pooled[i] for i in self.order]

        def run(model: nn.Module, features: Tensor) -> Tensor:
            feed = feed_of(job.model)
            return job.read_outputs(feed.call(model, feed.typed(features)))

        return Inspector(job.model, tensors, run, job.schema, self.test_set.rows, clients)

    def initial(self) -> Tensor:
        return self._coordinator.start(1)[0][0]

    def limit_threads(self) -> AbstractContextManager[None]:
        return self.client_group.limit_threads()

    def retrain(self, coalitions: np.ndarray) -> Iterator[Tensor]:
        self.trained += len(coalitions)
        size = self.client_group.capacity()
        self._progress.start("Coalitions", len(coalitions))
        for first in range(0, len(coalitions), size):
            chunk = coalitions[first : first + size, np.argsort(self.order)]
            params, state = self._coordinator.start(len(chunk))
            for number in range(1, self.n_rounds + 1):
                with self.limit_threads():
                    params, state = self._coordinator.play(params, state, chunk, number)
                self._progress.advance(len(chunk) / self.n_rounds)
            yield params
