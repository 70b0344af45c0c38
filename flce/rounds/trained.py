"""The history of a training that flce runs itself."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from flce.core.memory import Halving
from flce.core.progress import Progress
from flce.federated.coordinator import Coordinator
from flce.federated.group_scorer import group_scorer
from flce.federated.scorer import Scorer
from flce.rounds.history import History, Round
from flce.scoring.test_sets.test_set import TestSet


class TrainedHistory(History):
    """Trains the grand coalition while it is read; each pass trains it again, to the same result."""

    def __init__(
        self,
        coordinator: Coordinator,
        test_set: TestSet | None,
        clients: tuple[str, ...],
        progress: Progress | None = None,
    ) -> None:
        self.client_group = group = coordinator.client_group
        pooled = group.pooled_rows
        self.order = order = [group.names.index(client) for client in clients]
        """For each of `clients`, its position among the client group's members."""
        # No field refers back to the history, so the engines are freed as soon as it is.
        self._trainings = trainings = _Trainings(coordinator, order, progress or Progress())
        super().__init__(
            clients,
            coordinator.server,
            coordinator.job.training.rounds,
            trainings.rounds,
            lambda: coordinator.start(1)[0][0],
            group_scorer(group, test_set) if test_set else Scorer(),
            limit_threads=group.limit_threads,
            retrain=trainings.final_models,
            client_rows=(lambda: [pooled[place] for place in order]) if pooled else None,
        )

    @property
    def trained(self) -> int:
        """How many coalitions have been trained so far, counting each pass as one."""
        return self._trainings.count


class _Trainings:
    def __init__(self, coordinator: Coordinator, order: list[int], progress: Progress) -> None:
        self._coordinator, self._order, self._progress = coordinator, order, progress
        self._group, self._n_rounds = coordinator.client_group, coordinator.job.training.rounds
        self.count, self._chunks = 0, Halving("training coalitions")

    def rounds(self) -> Iterator[Round]:
        self.count += 1
        params, state = self._coordinator.start(1)
        grand = np.ones((1, len(self._order)), dtype=bool)
        self._progress.start("Rounds", self._n_rounds)
        for number in range(1, self._n_rounds + 1):
            with self._group.limit_threads():
                played = self._coordinator.play_in_full(params, state, grand, number)
            updates, weights = played.updates[0, self._order], played.weights[0, self._order]
            yield Round(number, params[0], updates, weights, played.strategy_state, played.params[0])
            params, state = played.params, played.state
            self._progress.advance(1)

    def final_models(self, coalitions: np.ndarray) -> Iterator[Tensor]:
        self.count += len(coalitions)
        self._progress.start("Coalitions", len(coalitions))

        def train(part: slice) -> Tensor:
            return self._coordinator.play_all(
                coalitions[part, np.argsort(self._order)],
                lambda models: self._progress.advance(len(models) / self._n_rounds),
            )

        yield from self._chunks.parts(len(coalitions), train, self._group.capacity())
