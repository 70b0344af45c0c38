"""A chunk trainer and an engine whose work is done on a cluster."""

import math
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import distributed
import numpy as np
import torch
from torch import Tensor

from flce.cluster import worker
from flce.cluster.connection import Cluster
from flce.cluster.errors import ClusterError
from flce.core.errors import InputError
from flce.engines.engine import Engine
from flce.evaluators.federated import Chunk, ChunkTrainer
from flce.federated.coordinator import Coordinator
from flce.training.batches import Batches
from flce.training.execution import Execution
from flce.training.job import Job


class ClusterTrainer(ChunkTrainer):
    """Spreads chunks over all workers. Dask gives the chunks of a worker that dies to the others."""

    def __init__(self, job: Job, execution: Execution, cluster: Cluster) -> None:
        self.job = job
        self.loading_seconds = 0.0
        self._cluster = cluster
        self._data = self._cluster.share(job.federation)
        places = self._cluster.workers()
        self._order = worker.Order(uuid.uuid4().hex, self._data.name, job.training, execution, places)
        self._home = self._cluster.next_worker()
        self.engine_name = self.ask(worker.ask_trainer, "engine_name")

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run one task, if possible on the worker that already has this job's engine."""
        with _explained():
            return self._submit(function, *arguments, workers=[self._home], allow_other_workers=True).result()

    @cached_property
    def rounds(self) -> Coordinator:
        """Rounds that the driver follows one by one, for gradient reuse and tuning."""
        return Coordinator(_RemoteEngine(self))

    @cached_property
    def capacity(self) -> int:
        started = time.perf_counter()
        capacity: int = self.ask(worker.ask_trainer, "capacity")
        self.loading_seconds += time.perf_counter() - started
        return capacity

    def train(self, coalitions: np.ndarray, advance: Callable[[np.ndarray, float], None]) -> Iterator[Chunk]:
        n, n_workers = len(coalitions), len(self._cluster.workers())
        n_chunks = min(n, n_workers * math.ceil(n / self.capacity / n_workers))
        # Dealing the rows in order of size gives every chunk the same amount of work.
        by_size = np.argsort(coalitions @ self.job.federation.sizes, kind="stable")
        parts = [by_size[first::n_chunks] for first in range(n_chunks)]
        tasks = {self._submit(worker.train_chunk, coalitions[rows]): rows for rows in parts}
        try:
            with _explained():
                for task in distributed.as_completed(list(tasks), loop=self._cluster.client.loop):
                    scores, seconds = task.result()
                    rows = tasks.pop(task)
                    advance(rows, 1.0)
                    yield Chunk(rows, scores, seconds)
        finally:
            tasks.clear()  # Dask cancels the tasks whose futures nobody holds.

    def learning_curve(self) -> np.ndarray:
        return np.asarray(self.ask(worker.ask_trainer, "learning_curve"))

    def seconds_per_coalition(self) -> float:
        return float(self.ask(worker.ask_trainer, "seconds_per_coalition")) / len(self._cluster.workers())

    def _submit(self, function: Callable[..., Any], *arguments: Any, **placement: Any) -> Any:
        return self._cluster.client.submit(function, self._order, *arguments, pure=False, **placement)


class _RemoteEngine(Engine):
    def __init__(self, trainer: ClusterTrainer) -> None:
        super().__init__(trainer.job)
        self._trainer = trainer

    def capacity(self) -> int:
        return self._trainer.capacity

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        return self._ask("updates", params, members, batches)

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        return self._ask("mean_update", params, weights, batches)

    def predict(self, params: Tensor) -> Tensor:
        return self._ask("predict", params)

    def score(self, params: Tensor) -> Tensor:
        return self._ask("score", params)

    def _ask(self, method: str, params: Tensor, *arguments: Any) -> Tensor:
        return torch.tensor(self._trainer.ask(worker.ask_engine, method, params.numpy(), *arguments))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise InputError(
            "A task killed every worker that tried it, most likely for lack of memory. "
            "Raise the workers' --memory-limit and run again: finished chunks are kept."
        ) from None
    except (CancelledError, distributed.comm.CommClosedError):
        raise ClusterError(
            "The Dask scheduler went away. Run again once it is back: finished chunks are kept."
        ) from None
