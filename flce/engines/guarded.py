"""Starting an engine, and seeing its work through a lack of memory or a failure on the GPU."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from flce.core.clock import clock
from flce.core.memory import Halving
from flce.data.federation import Samples
from flce.engines.catalogue import choose_engine
from flce.engines.engine import Engine
from flce.models.flat import flatten
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.training.batches import Batches, shuffled_batches
from flce.training.device import failure_on, falling_back
from flce.training.job import Job

Result = TypeVar("Result")


class GuardedEngine(Engine):
    """Hands work to the chosen engine, in halves if memory runs out.

    Under `--device auto`, an engine on the CPU takes over for good from one that fails on the GPU. `job`
    tells where the work now runs, and results lie where the `params` do that they were asked for.
    """

    def __init__(self, choice: str, job: Job, clients: Sequence[Samples]) -> None:
        def start(device: torch.device) -> Engine:
            placed = job if device == job.device else replace(job, device=device)
            # A CPU that stands in rehearses too, so that the GPU is not blamed for a broken model.
            return _started(choice, placed, clients, rehearse=job.device.type == "cuda")

        self.inner = falling_back(start, job.device, is_auto=job.device_is_auto)
        super().__init__(self.inner.job, clients)
        self.name = self.inner.name  # type: ignore[misc]
        self._training, self._scoring = Halving("training models"), Halving("scoring models")

    def capacity(self) -> int:
        return self.inner.capacity()

    def mean_capacity(self) -> int:
        return self.inner.mean_capacity()

    def rounds_at_once(self, members: np.ndarray) -> int:
        return self.inner.rounds_at_once(members)

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        return self._train(params, lambda models, part: self.inner.updates(models, members[part], batches))

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        return self._train(
            params, lambda models, part: self.inner.mean_update(models, weights[part], batches)
        )

    def average_rounds(
        self, params: Tensor, weights: np.ndarray, batches: Sequence[Sequence[Batches]]
    ) -> Tensor:
        def by_coalition(models: Tensor, part: slice) -> Tensor:
            return self.inner.average_rounds(models, weights[part], batches).transpose(0, 1)

        return self._train(params, by_coalition).transpose(0, 1)

    def predict(self, params: Tensor, rows: Samples) -> Tensor:
        return _joined(self._score(params, lambda models: self.inner.predict(models, rows)), params.device)

    def score(self, params: Tensor, rows: Samples) -> Tensor:
        return _joined(self._score(params, lambda models: self.inner.score(models, rows)), params.device)

    def score_in_detail(self, params: Tensor, rows: Samples, test_set: ServerTestSet) -> np.ndarray:
        parts = self._score(params, lambda models: self.inner.score_in_detail(models, rows, test_set))
        return np.concatenate(parts) if parts[1:] else parts[0]

    def _train(self, params: Tensor, work: Callable[[Tensor, slice], Tensor]) -> Tensor:
        return _joined(self._in_parts(self._training, params, work), params.device)

    def _score(self, params: Tensor, work: Callable[[Tensor], Result]) -> list[Result]:
        return self._in_parts(self._scoring, params, lambda models, _: work(models))

    def _in_parts(
        self, halving: Halving, params: Tensor, work: Callable[[Tensor, slice], Result]
    ) -> list[Result]:
        def on(device: torch.device) -> list[Result]:
            if device != self.job.device:
                self._move(device, params)
            if not len(params):
                return [work(params.to(device), slice(0))]
            return list(halving.parts(len(params), lambda part: work(params[part].to(device), part)))

        return falling_back(on, self.job.device, is_auto=self.job.device_is_auto)

    def _move(self, device: torch.device, params: Tensor) -> None:
        """The kind of engine stays, since a result names it."""
        try:
            params[:1, :1].to(device)
        except RuntimeError as error:  # After some faults, CUDA gives nothing back.
            raise failure_on(self.job.device, error) from error
        self.inner = _started(self.name, replace(self.job, device=device), self.clients)
        self.job = self.inner.job


def _started(choice: str, job: Job, clients: Sequence[Samples], *, rehearse: bool = False) -> Engine:
    """Return an engine that has warmed up, which is no part of a valuation's time."""
    engine_type = choose_engine(choice, job)
    with clock.stopped():
        engine_type.warm_up(job)
        if rehearse:
            with job.limit_threads():
                return _rehearsed(engine_type(job, clients))
    with job.limit_threads():
        return engine_type(job, clients)


@torch.no_grad()
def _rehearsed(engine: Engine) -> Engine:
    """Take a model through two steps and score it. That loads a GPU's kernels, and shows that they run."""
    job, largest = engine.job, int(engine.sizes.argmax())
    whole = (shuffled_batches(size, 1, job.training) for size in engine.sizes.tolist())
    batches = [Batches(each.order, each.bounds[:3]) for each in whole]
    params = flatten(job.model).to(job.device)[None]
    trained = params + engine.updates(params, np.arange(len(batches))[None] == largest, batches)[:, largest]
    rows = engine.clients[largest]
    engine.predict(trained, rows.take(np.arange(4) % len(rows))).cpu()  # The copy waits for any late error.
    return engine


def _joined(parts: list[Tensor], device: torch.device) -> Tensor:
    return (torch.cat(parts) if parts[1:] else parts[0]).to(device)
