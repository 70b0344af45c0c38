"""An evaluator and an engine whose work is done on a cluster."""

import logging
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from flce.core.clock import clock
from flce.data.federation import Federation, Samples
from flce.engines.engine import Engine
from flce.evaluators.cluster import worker
from flce.evaluators.cluster.connection import Cluster, explained
from flce.evaluators.evaluator import Advance, Chunk
from flce.evaluators.federated import FederatedEvaluator, by_digest
from flce.federated.pooled_group import PooledGroup
from flce.models.frozen import has_large_backbone
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.pooled import make_test_set
from flce.scoring.test_sets.test_set import TestSet
from flce.training.batches import Batches
from flce.training.execution import Execution
from flce.training.job import Job, make_job
from flce.training.settings import Training

log = logging.getLogger("flce")


class ClusterEvaluator(FederatedEvaluator):
    """Spreads chunks over all workers. Dask gives the chunks of a worker that dies to the others."""

    def __init__(
        self, federation: Federation, training: Training, execution: Execution, cluster: Cluster
    ) -> None:
        job = make_job(federation.schema, training, execution.replace(device="cpu"))
        if isinstance(training.model, nn.Module) and has_large_backbone(job.model):
            log.warning(
                "The model is an instance, so its frozen weights travel with every task. Give a function "
                "that builds it, and each worker loads them for itself."
            )
        self._cluster = cluster
        self._data = cluster.share(federation)
        self._order = worker.Order(uuid.uuid4().hex, self._data.name, training, execution, cluster.workers())
        self._home = cluster.next_worker()
        test_set = make_test_set(federation, job.own_metric)
        super().__init__(_ClientsOnWorker(job, federation, test_set, self.ask), test_set)

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run one task, if possible on the worker that already has this job's engine."""
        at_home = {"workers": [self._home], "allow_other_workers": True, "pure": False}
        with explained():
            return self._cluster.client.submit(function, self._order, *arguments, **at_home).result()

    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        n, n_workers = len(coalitions), len(self._cluster.workers())
        count = min(n, n_workers * math.ceil(n / self.capacity / n_workers))
        for rows, (scores, seconds) in self._cluster.deal(
            worker.train_chunk, self._order, coalitions=coalitions, sizes=self.client_group.sizes, count=count
        ):
            advance(rows, 1.0)
            yield Chunk(rows, scores, seconds)

    def learning_curve(self) -> np.ndarray:
        return np.asarray(self.ask(worker.ask_evaluator, "learning_curve"))

    def seconds_per_coalition(self) -> float:
        return float(self.ask(worker.ask_evaluator, "seconds_per_coalition")) / len(self._cluster.workers())


class _ClientsOnWorker(PooledGroup):
    """For rounds that the driver follows one by one, as gradient reuse and tuning do."""

    def __init__(
        self, job: Job, federation: Federation, test_set: TestSet | None, ask: Callable[..., Any]
    ) -> None:
        super().__init__(job, by_digest(federation), "", test_set.held_by_sites if test_set else {})
        self.engine_name = ask(worker.ask_evaluator, "client_group.engine_name")
        self.engine = _RemoteEngine(job, self._rows, ask)

    def capacity(self, *, mean_only: bool = False) -> int:
        with clock.stopped():  # The worker starts its engine for this.
            return super().capacity()


class _RemoteEngine(Engine):
    def __init__(self, job: Job, clients: Sequence[Samples], ask: Callable[..., Any]) -> None:
        super().__init__(job, clients)
        self._ask_worker = ask

    def capacity(self) -> int:
        return int(self._ask_worker(worker.ask_evaluator, "capacity"))

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        return self._ask("updates", params, members, batches)

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        return self._ask("mean_update", params, weights, batches)

    def predict(self, params: Tensor, rows: Samples) -> Tensor:
        return self._ask("predict", params, rows.digest)

    def score(self, params: Tensor, rows: Samples) -> Tensor:
        return self._ask("score", params, rows.digest)

    def score_in_detail(self, params: Tensor, rows: Samples, test_set: ServerTestSet) -> np.ndarray:
        """The scores on all rows come from the worker's engine, so that they round as in a local run."""
        entries = super().score_in_detail(params, rows, test_set)
        entries[:, 0] = self.score(params, rows).numpy()
        return entries

    def _ask(self, method: str, params: Tensor, *arguments: Any) -> Tensor:
        return torch.tensor(self._ask_worker(worker.ask_engine, method, params.numpy(), *arguments))
