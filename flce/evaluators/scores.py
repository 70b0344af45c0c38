"""Every test score of any coalition: remembered, read from the cache, or trained."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from flce.cluster.concurrency import cluster_at
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.data.federation import Federation
from flce.evaluators.cache import FORMAT, Cache
from flce.evaluators.federated import ChunkTrainer
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training

_building = threading.Lock()  # Initial weights come from torch's one global generator.


def make_trainer(federation: Federation, training: Training, execution: Execution) -> ChunkTrainer:
    """Return a trainer on this machine or on the cluster, with the clients sorted by digest.

    Sums over clients then have one order, whatever the clients are called and however they are listed.
    """
    clients = dict(sorted(federation.clients.items(), key=lambda item: (item[1].digest, item[0])))
    here = execution.replace(device="cpu") if execution.scheduler else execution
    with _building:
        job = make_job(replace(federation, clients=clients), training, here)
    if execution.scheduler is None:
        return ChunkTrainer(job, execution.engine)
    cluster = cluster_at(execution.scheduler)
    from flce.cluster.evaluator import ClusterTrainer

    return ClusterTrainer(job, execution, cluster)


class Scores:
    """Coalitions have a column per client of the trainer's job.

    A coalition's key digests its members' rows and the job's fingerprint, and nothing else: neither names,
    nor other clients, nor the engine.
    """

    def __init__(self, trainer: ChunkTrainer, cache: Cache | None) -> None:
        self.trainer = trainer
        self.job = trainer.job
        self._cache = cache
        self._known: dict[bytes, np.ndarray] = {}

    @cached_property
    def _context(self) -> bytes:
        return f"{FORMAT} {self.job.fingerprint()}".encode()

    def keys(self, coalitions: np.ndarray) -> list[bytes]:
        digests = np.array([samples.digest for samples in self.job.clients], dtype="S64")
        return [hashlib.sha256(self._context + digests[row].tobytes()).digest() for row in coalitions]

    def missing(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        """Return a position for each distinct key that is neither known nor in the cache."""
        unknown = {key: row for row, key in enumerate(keys) if key not in self._known}
        if self._cache and unknown:
            self._known.update(self._cache.get(list(unknown)))
        return {key: row for key, row in unknown.items() if key not in self._known}

    def train(self, keys: Sequence[bytes], coalitions: np.ndarray, advance: Callable[[float], None]) -> None:
        """Train non-empty coalitions, and store each chunk as soon as it is finished."""
        rows = coalitions @ self.job.federation.sizes
        work = rows / rows.mean()
        for chunk in self.trainer.train(coalitions, lambda part, done: advance(work[part].sum() * done)):
            self._check_finite(coalitions[chunk.rows], chunk.scores)
            seconds = chunk.seconds * work[chunk.rows] / work[chunk.rows].sum()
            entries = np.column_stack([chunk.scores, seconds])
            self._store({keys[row]: entry for row, entry in zip(chunk.rows, entries, strict=True)})

    def entries(self, keys: Sequence[bytes]) -> np.ndarray:
        """Return (coalitions, metrics + 1): the scores, then the coalition's share of its chunk's time."""
        return np.array([self._known[key] for key in keys]).reshape(len(keys), len(self.job.metrics) + 1)

    def learning_curve(self, progress: Progress) -> np.ndarray:
        """Return the grand coalition's scores (rounds + 1, metrics)."""
        (grand,) = self.keys(np.ones((1, len(self.job.clients)), dtype=bool))
        key = hashlib.sha256(b"curve" + grand).digest()
        if self.missing([key]):
            progress.start("Learning curve", None)
            self._store({key: self.trainer.learning_curve().ravel()})
        return self._known[key].reshape(-1, len(self.job.metrics))

    def _store(self, entries: dict[bytes, np.ndarray]) -> None:
        self._known.update(entries)
        if self._cache:
            self._cache.put(entries)

    def _check_finite(self, coalitions: np.ndarray, scores: np.ndarray) -> None:
        for coalition in coalitions[~np.isfinite(scores).all(axis=1)][:1]:
            members = sorted(self.job.federation.names[i] for i in np.flatnonzero(coalition))
            raise InputError(
                f"Training diverged for coalition {{{', '.join(members)}}}: its scores are not finite. "
                f"Lower --lr (now {self.job.training.lr:g}), or look for extreme values in their data."
            )
