"""The path for any module: vectorised over coalitions where it can be, else one model at a time."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.core.user_code import summarise
from flce.data.federation import Samples
from flce.engines.batched.bare import Single
from flce.engines.batched.device import resident, step_memory, threads_for, upload
from flce.engines.batched.probe import TrainingMode, choose_mode
from flce.engines.batched.tiles import Tile, tiles
from flce.engines.lightning import fit_with_trainer
from flce.engines.local import Batch, RowReader, local_training, predictions, rows_per_call, update_of
from flce.engines.steps import StepMaker
from flce.models.flat import flatten
from flce.training.batches import Batches, shuffled_batches
from flce.training.job import Job
from flce.training.trainer import StepNumbers

CPU_TILE = 2**28
"""Bytes of a vectorised step on the CPU, where its overhead matters more than the cache does."""

log = logging.getLogger("flce")


class ResidentRows(RowReader):
    """Keeps one array of features on the device, so that a batch need not be sent there."""

    def __init__(self, job: Job, samples: Samples) -> None:
        super().__init__(job, samples)
        self._features = self._feed.typed(resident(samples.features, job.device))
        self._targets = resident(samples.targets, job.device)

    def in_order(self, order: np.ndarray) -> Callable[[slice], Batch]:
        rows = upload(order, self._device)
        return lambda part: (
            self._features.index_select(0, rows[part]),
            self._targets.index_select(0, rows[part]),
        )


def _reader(job: Job, samples: Samples) -> RowReader:
    return (ResidentRows if isinstance(samples.features, np.ndarray) else RowReader)(job, samples)


class AnyModule:
    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        self._job, self._model_bytes = job, flatten(job.model).nbytes
        self._make_steps = StepMaker(job, clients[0])
        self._clients = [_reader(job, samples) for samples in clients]
        self._test_sets = cache(partial(_reader, job))
        largest = int(np.argmax([len(samples) for samples in clients]))
        self._batch_size = min(job.training.batch_size, len(clients[largest]))
        steps = iter(self._steps(largest, shuffled_batches(len(clients[largest]), 1, job.training)))
        if first := next(steps, None):
            self._use(choose_mode(job, [first, next(steps, first)]))
        else:
            self._use(TrainingMode(Single, "it takes no steps"))

    def train(
        self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]
    ) -> Iterator[tuple[Tile, Tensor]]:
        for client, client_batches in enumerate(batches):
            for tile in tiles(members, client, self._most_lanes(self._batch_size)):
                starts = params[upload(tile.coalitions, params.device)]
                yield tile, update_of(self._job, self._fit(starts, client, client_batches), starts)

    def predict(self, params: Tensor, samples: Samples) -> Tensor:
        n_rows = min(len(samples), rows_per_call(self._job))
        groups = params.split(self._most_lanes(n_rows))
        return torch.cat([self._predict(group, self._test_sets(samples), n_rows) for group in groups])

    def _use(self, mode: TrainingMode) -> None:
        self.mode = mode
        if mode.is_vectorised:
            self.most_coalitions = 4096 if self._job.device.type == "cuda" else 256
            is_cpu = self._job.device.type == "cpu"
            self._memory = CPU_TILE if is_cpu else step_memory(self._job.device, self._job.threads)
            return
        self.most_coalitions = 16
        manner = " with a Lightning Trainer" if mode.learners is None else ""
        log.info("Training one model at a time%s: %s.", manner, mode.reason)

    def _lane_bytes(self, rows: int) -> float:
        """A lane holds about eight copies of its model, and its activations with their gradients."""
        return 8 * self._model_bytes + 2 * self.mode.activation_bytes * max(1, rows / self._batch_size)

    def _most_lanes(self, rows: int) -> int:
        return max(1, int(self._memory / self._lane_bytes(rows))) if self.mode.is_vectorised else 1

    def _fit(self, starts: Tensor, client: int, batches: Batches) -> Tensor:
        job, learners, steps = self._job, self.mode.learners, self._steps(client, batches)
        if not self.mode.is_vectorised and len(starts) > 1:  # The tile was made before vectorising failed.
            return torch.cat([self._fit(start, client, batches) for start in starts.split(1)])
        if self.mode.is_vectorised and len(starts) == 1:  # Vectorising only adds to a lone model's time.
            learners = Single
        try:
            with threads_for(len(starts) * self._lane_bytes(self._batch_size)), local_training(job, batches):
                if learners is None:
                    return fit_with_trainer(job, starts[0], steps)[None]
                return learners(job, starts).fit(steps)
        except InputError as error:
            # The probe saw two steps; a later one can take another branch. So fall back a mode.
            if learners is None or error.__cause__ is None:
                raise
            reason = f"a later step failed in a faster way ({summarise(error.__cause__)[:160]})"
            self._use(replace(self.mode, learners=None if learners is Single else Single, reason=reason))
        return self._fit(starts, client, batches)

    def _predict(self, params: Tensor, rows: RowReader, n_rows: int) -> Tensor:
        models = (self.mode.learners or Single)(self._job, params)
        models.model.eval()
        with threads_for(len(params) * self._lane_bytes(n_rows)):
            return predictions(self._job, models.outputs, rows)

    def _steps(self, client: int, batches: Batches) -> StepNumbers:
        return self._make_steps(batches, self._clients[client].in_order(batches.order))
