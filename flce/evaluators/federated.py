"""Training any number of coalitions on this machine, a chunk at a time."""

import gc
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from flce.core.errors import InputError
from flce.engines.catalogue import choose_engine
from flce.engines.engine import Engine
from flce.federated.coordinator import Coordinator
from flce.federated.loop import AfterStep, train
from flce.training.job import Job

log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class Chunk:
    """Coalitions that were trained together."""

    rows: np.ndarray
    """Their positions among those asked for."""
    scores: np.ndarray
    """(coalitions, metrics)."""
    seconds: float


class ChunkTrainer:
    """Trains chunks as large as the engine takes, and halves them when memory runs out."""

    def __init__(self, job: Job, engine: str) -> None:
        self.job = job
        self._engine_type: type[Engine] = choose_engine(engine, job)
        self.engine_name = self._engine_type.name
        self.loading_seconds = 0.0
        """Time spent compiling or loading code, which a valuation's time leaves out."""

    @cached_property
    def rounds(self) -> Coordinator:
        """The engine is started on first use, which a fully cached valuation never comes to."""
        started = time.perf_counter()
        self._engine_type.warm_up(self.job)
        self.loading_seconds += time.perf_counter() - started
        with self.job.limit_threads():
            return Coordinator(self._engine_type(self.job))

    @cached_property
    def capacity(self) -> int:
        return self.rounds.engine.capacity()

    def train(self, coalitions: np.ndarray, advance: Callable[[np.ndarray, float], None]) -> Iterator[Chunk]:
        """Yield chunks as they finish, calling `advance(rows, fraction of their training)` on the way."""
        remaining = np.arange(len(coalitions))
        while len(remaining):
            size = math.ceil(len(remaining) / math.ceil(len(remaining) / self.capacity))
            try:
                chunk = self._train(coalitions, remaining[:size], advance)
            except (torch.OutOfMemoryError, MemoryError):
                if size == 1:
                    raise InputError(
                        "Training one coalition ran out of memory. Lower --batch-size or use a smaller model."
                    ) from None
                self.capacity = size // 2
                log.info("Out of memory: now training %d coalitions at a time.", self.capacity)
            else:
                remaining = remaining[size:]
                yield chunk
                continue
            gc.collect()  # The failed Trainer and its module refer to each other, and hold the large chunk.

    def _train(
        self, coalitions: np.ndarray, rows: np.ndarray, advance: Callable[[np.ndarray, float], None]
    ) -> Chunk:
        rounds, started = self.rounds, time.perf_counter()
        progress = AfterStep(lambda module: advance(rows, len(module.played) / self.job.training.rounds))
        scores = train(rounds, coalitions[rows], [progress], stride=rounds.at_once(coalitions[rows]))
        return Chunk(rows, scores, time.perf_counter() - started)

    def learning_curve(self) -> np.ndarray:
        """Return the grand coalition's scores (rounds + 1, metrics), from the initial model on."""
        with self.job.limit_threads():
            curve = [self.rounds.engine.score(self.rounds.start(1)[0])]
        grand = np.ones((1, len(self.job.clients)), dtype=bool)
        train(self.rounds, grand, [AfterStep(lambda module: curve.append(module.round_scores()))])
        return torch.cat(curve).cpu().numpy()

    def seconds_per_coalition(self) -> float:
        """Time one round of a growing chunk of random coalitions, and scale it to a whole training."""
        rng, n_clients, size = np.random.default_rng(0), len(self.job.clients), 1
        while True:
            half = rng.permuted(np.tile(np.arange(n_clients) % 2 == 0, (size, 1)), axis=1)
            params, state = self.rounds.start(size)
            params[:, 0] += torch.arange(size).to(params) * 1e-6  # Engines may train equal models only once.
            started = time.perf_counter()
            with self.job.limit_threads(), torch.no_grad():
                self.rounds.play(params, state, half, 1)[0].sum().item()
            seconds = time.perf_counter() - started
            if seconds > 0.2 or size == self.capacity:
                return seconds / size * self.job.training.rounds
            size = min(4 * size, self.capacity)
