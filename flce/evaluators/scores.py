"""Every test score of any coalition: remembered, read from the cache, or trained."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.evaluators.cache import FORMAT, Cache
from flce.evaluators.evaluator import Chunk, Evaluator


class Scores:
    """Looks up or trains coalitions' scores. Coalitions have a column per member of the evaluator.

    A coalition's key digests its members' rows, the evaluator's fingerprint and how the test rows are
    divided, and nothing else: neither names, nor other clients, nor the engine. Under it lie the scores
    (entries, metrics) and, last, the coalition's share of its chunk's seconds.
    """

    def __init__(self, evaluator: Evaluator, cache: Cache | None) -> None:
        self.evaluator = evaluator
        self.breakdown = evaluator.test_set.breakdown if evaluator.test_set else Breakdown()
        self.cache = cache
        self.known: dict[bytes, np.ndarray] = {}

    @cached_property
    def _context(self) -> bytes:
        return digest(FORMAT, self.evaluator.fingerprint, self.breakdown.size, self.breakdown.digest).encode()

    def keys(self, coalitions: np.ndarray) -> list[bytes]:
        digests = np.array([member.digest for member in self.evaluator.members], dtype="S64")
        return [hashlib.sha256(self._context + digests[row].tobytes()).digest() for row in coalitions]

    def missing(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        """Return a position for each distinct key that is neither known nor in the cache."""
        unknown = {key: row for row, key in enumerate(keys) if key not in self.known}
        if self.cache and unknown:
            self.known.update(self.cache.get(list(unknown)))
        return {key: row for key, row in unknown.items() if key not in self.known}

    def train(self, keys: Sequence[bytes], coalitions: np.ndarray, advance: Callable[[float], None]) -> None:
        """Train non-empty coalitions, and store each chunk as soon as it is finished."""
        work = self._work(coalitions)
        for chunk in self.evaluator.evaluate(coalitions, lambda part, done: advance(work[part].sum() * done)):
            self._keep(self.vectors(keys, coalitions, chunk))

    def vectors(self, keys: Sequence[bytes], coalitions: np.ndarray, chunk: Chunk) -> dict[bytes, np.ndarray]:
        """Return what is kept of a chunk of these coalitions, by key."""
        self._check_finite(coalitions[chunk.rows], chunk.scores[:, 0])
        seconds = chunk.seconds * self._work(coalitions[chunk.rows]) / len(chunk.rows)
        vectors = np.column_stack([chunk.scores.reshape(len(seconds), -1), seconds])
        return {keys[row]: vector for row, vector in zip(chunk.rows, vectors, strict=True)}

    def entries(self, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (coalitions, 1 + sites, metrics), and each one's share of its chunk's time."""
        shape = (self.breakdown.at_sites.stop, len(self.evaluator.metrics))
        scores = np.array([self.known[key][: shape[0] * shape[1]] for key in keys])
        return scores.reshape(len(keys), *shape), np.array([self.known[key][-1] for key in keys])

    def details(self, keys: Sequence[bytes], metric: int) -> np.ndarray:
        """Return a metric's other entries (coalitions, entries): its noise and its parts."""
        breakdown, n_metrics = self.breakdown, len(self.evaluator.metrics)
        first = breakdown.at_sites.stop
        rows = [self.known[key][first * n_metrics + metric : -1 : n_metrics] for key in keys]
        return np.array(rows).reshape(len(keys), breakdown.size - first)

    @cached_property
    def curve_key(self) -> bytes:
        (grand,) = self.keys(np.ones((1, len(self.evaluator.members)), dtype=bool))
        return hashlib.sha256(b"curve" + grand).digest()

    def learning_curve(self, progress: Progress) -> np.ndarray:
        """Return the grand coalition's scores (rounds + 1, metrics)."""
        if self.missing([self.curve_key]):
            progress.start("Learning curve", None)
            self._keep({self.curve_key: self.evaluator.learning_curve().ravel()})
        return self.known[self.curve_key].reshape(-1, len(self.evaluator.metrics))

    def _work(self, coalitions: np.ndarray) -> np.ndarray:
        """Return each coalition's rows, as a multiple of their mean."""
        rows = coalitions @ np.array([member.n_rows for member in self.evaluator.members])
        return np.asarray(rows / rows.mean())

    def _keep(self, vectors: dict[bytes, np.ndarray]) -> None:
        self.known.update(vectors)
        if self.cache:
            self.cache.put(vectors)

    def _check_finite(self, coalitions: np.ndarray, scores: np.ndarray) -> None:
        for coalition in coalitions[~np.isfinite(scores).all(axis=1)][:1]:
            members = sorted(self.evaluator.members[i].name for i in np.flatnonzero(coalition).tolist())
            raise InputError(
                f"Training diverged for coalition {{{', '.join(members)}}}: its scores are not finite. "
                f"{self.evaluator.divergence_remedy}"
            )
