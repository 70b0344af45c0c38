"""The evaluator that trains each coalition's model by federated learning, a chunk of coalitions at a time."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from flce.core.clock import clock
from flce.core.errors import InputError
from flce.core.memory import Halving
from flce.data.federation import Federation, Samples
from flce.evaluators.evaluator import Advance, Chunk, Evaluator
from flce.federated.client_group import ClientGroup
from flce.federated.coordinator import Coordinator
from flce.federated.group_scorer import GroupScorer, group_scorer
from flce.federated.loop import AfterStep, FederatedTraining
from flce.federated.pooled_group import PooledGroup
from flce.federated.score_queue import ScoreQueue
from flce.scoring.test_sets.pooled import make_test_set
from flce.scoring.test_sets.test_set import TestSet
from flce.training.job import make_job

if TYPE_CHECKING:  # Engines also run where pydantic is not installed.
    from flce.training.execution import Execution
    from flce.training.settings import Training

# Work is counted as rows × passes × parameters. This much takes the compiled engine about a minute a core.
AFFORDABLE_WORK = 3e12
WORK_OF_SCORING = 2e7
MOST_TRAIL_FLOATS = 2**18
OTHER_MODELS, WORK_OF_A_STEP = 10, 2e7
"""A model that is no stack of linear layers takes so many times the work, and this much more a step."""


class FederatedEvaluator(Evaluator):
    """Trains chunks as large as the clients' capacity, and halves them when memory runs out."""

    def __init__(self, client_group: ClientGroup, test_set: TestSet | None) -> None:
        self.client_group, self.test_set, self.job = client_group, test_set, client_group.job
        if self.job.own_metric and test_set is None:
            raise InputError(
                f"The metric {self.job.own_metric.name} needs a test set. Give one, or leave the metric out."
            )
        self.coordinator, self._chunks = Coordinator(client_group), Halving("training coalitions")
        self.members, self.metrics = client_group.members, self.job.metrics
        training = self.job.training
        n_weights = sum(weights.numel() for weights in self.job.model.parameters())  # Frozen ones cost too.
        self._keeps_trail = n_weights * training.rounds <= MOST_TRAIL_FLOATS
        self._grand_trail: tuple[torch.Tensor, ...] = ()
        """The grand coalition's models of every round, so that its learning curve needs no training."""
        self.work = client_group.sizes.sum() / 2 * training.rounds * training.local_epochs * n_weights
        """The work of training a coalition that holds half of all rows."""
        self.affordable = int(np.clip(AFFORDABLE_WORK / self.work, 2**8, 2**16))
        n_steps = np.ceil(client_group.sizes / training.batch_size).sum() / 2 * training.local_epochs
        is_plain = training.model == "mlp" or self.job.stack
        slower = (
            self.work if is_plain else OTHER_MODELS * self.work + WORK_OF_A_STEP * n_steps * training.rounds
        )
        self.models_a_minute = AFFORDABLE_WORK / (slower + WORK_OF_SCORING)
        self.divergence_remedy = (
            f"Lower --lr (now {training.lr:g}), or look for extreme values in their data."
        )

    @cached_property
    def fingerprint(self) -> str:
        return self.job.fingerprint(self.test_set and self.test_set.digest)

    @cached_property
    def capacity(self) -> int:
        return self.coordinator.capacity()

    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        rows = np.arange(len(coalitions))
        yield from self._chunks.parts(
            len(rows), lambda part: self._train_chunk(coalitions, rows[part], advance), self.capacity
        )

    def train(
        self, coalitions: np.ndarray, after_step: AfterStep | None = None, stride: int = 1
    ) -> np.ndarray:
        """Train non-empty coalitions as one chunk, and return their scores (coalitions, entries, metrics)."""
        grand = np.flatnonzero(coalitions.all(axis=1) & self._keeps_trail)
        module = FederatedTraining(self.coordinator, self.scorer, coalitions, after_step, grand)
        with module.trained(stride):
            self._grand_trail = module.trails() or self._grand_trail
            return module.final_scores()

    def learning_curve(self) -> np.ndarray:
        if self._grand_trail:
            return self.scorer.score(self._grand_trail[0])
        curve: list[torch.Tensor] = []
        queue = ScoreQueue(self.scorer.score_on_device, self.scorer.floats_per_scoring)
        note = partial(queue.add, receive=curve.append)
        with self.client_group.limit_threads(), torch.no_grad():
            note(self.coordinator.start(1)[0])
            self.coordinator.play_all(np.ones((1, len(self.members)), dtype=bool), note)
            queue.flush()
        return torch.cat(curve).cpu().numpy()

    def seconds(self, n_coalitions: int) -> float | None:
        """Predict the time from one timed round. Return None if the job is too short to be worth timing."""
        if self.client_group.engine_name == "compiled" and n_coalitions * self.work < AFFORDABLE_WORK / 10:
            return None
        return n_coalitions * self.seconds_per_coalition()

    def seconds_per_coalition(self) -> float:
        """Time one round of a growing chunk of random coalitions, and scale it to a whole training."""
        rng, n_clients, size, capacity = np.random.default_rng(0), len(self.members), 1, self.capacity
        while True:
            half = rng.permuted(np.tile(np.arange(n_clients) % 2 == 0, (size, 1)), axis=1)
            seconds = sum(self._chunks.parts(size, partial(self._time_round, half)))
            if seconds > 0.2 or size == capacity:
                return seconds / size * self.job.training.rounds
            size = min(4 * size, capacity)

    @cached_property
    def scorer(self) -> GroupScorer:
        return group_scorer(self.client_group, self.scored_on)

    def _time_round(self, coalitions: np.ndarray, part: slice) -> float:
        params, state = self.coordinator.start(size := len(coalitions[part]))
        params[:, 0] += torch.arange(size).to(params) * 1e-6  # Engines may train equal models only once.
        started = clock.now()
        with self.job.limit_threads(), torch.no_grad():
            self.coordinator.play(params, state, coalitions[part], 1)[0].sum().item()
        return clock.now() - started

    def _train_chunk(self, coalitions: np.ndarray, rows: np.ndarray, advance: Advance) -> Chunk:
        started, rounds = clock.now(), self.job.training.rounds
        stride = self.coordinator.at_once(coalitions[rows])
        scores = self.train(coalitions[rows], lambda step: advance(rows, len(step.played) / rounds), stride)
        return Chunk(rows, scores, clock.now() - started)


def pooled_evaluator(
    federation: Federation, training: "Training", execution: "Execution"
) -> FederatedEvaluator:
    """Return the evaluator of a federation whose rows are all in this process."""
    job = make_job(federation.schema, training, execution)
    test_set = make_test_set(federation, job.own_metric)
    tests = test_set.held_by_sites if test_set else {}
    return FederatedEvaluator(PooledGroup(job, by_digest(federation), execution.engine, tests), test_set)


def by_digest(federation: Federation) -> dict[str, Samples]:
    """Sort the clients, so that sums over them have one order, whatever they are called or listed as."""
    return dict(sorted(federation.clients.items(), key=lambda item: (item[1].digest, item[0])))
