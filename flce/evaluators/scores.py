"""Every test score of any coalition: remembered, read from the cache, or trained."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.evaluators.cache import FORMAT, Cache
from flce.evaluators.evaluator import Evaluator


class Scores:
    """Looks up or trains coalitions' scores. Coalitions have a column per member of the evaluator.

    A coalition's key digests its members' rows and the evaluator's fingerprint, and nothing else: neither
    names, nor other clients, nor the engine. It holds the scores on all rows and by site. Their noise and
    parts are stored under a second key, which also digests how the test rows were divided.
    """

    def __init__(self, evaluator: Evaluator, cache: Cache | None, *, refresh: bool = False) -> None:
        """With `refresh`, a coalition is trained again if the cache holds its scores without their noise."""
        self.evaluator = evaluator
        self._cache = cache
        self._needs_details = refresh or bool(evaluator.breakdown.slices)
        self._details: dict[bytes, np.ndarray] = {}
        self._known: dict[bytes, np.ndarray] = {}

    @cached_property
    def _context(self) -> bytes:
        return f"{FORMAT} {self.evaluator.fingerprint}".encode()

    def keys(self, coalitions: np.ndarray) -> list[bytes]:
        digests = np.array([member.digest for member in self.evaluator.members], dtype="S64")
        return [hashlib.sha256(self._context + digests[row].tobytes()).digest() for row in coalitions]

    def missing(self, keys: Sequence[bytes]) -> dict[bytes, int]:
        """Return a position for each distinct key that is neither known nor in the cache."""
        unknown = {key: row for row, key in enumerate(keys) if key not in self._known}
        if self._cache and unknown:
            found = self._cache.get(list(unknown))
            second_keys = {self._second_key(key): key for key in found}
            details = {second_keys[key]: value for key, value in self._cache.get(list(second_keys)).items()}
            self._details.update(details)
            self._known.update({key: found[key] for key in (details if self._needs_details else found)})
        return {key: row for key, row in unknown.items() if key not in self._known}

    def train(self, keys: Sequence[bytes], coalitions: np.ndarray, advance: Callable[[float], None]) -> None:
        """Train non-empty coalitions, and store each chunk as soon as it is finished."""
        rows = coalitions @ np.array([member.n_rows for member in self.evaluator.members])
        work = rows / rows.mean()
        for chunk in self.evaluator.evaluate(coalitions, lambda part, done: advance(work[part].sum() * done)):
            self._check_finite(coalitions[chunk.rows], chunk.scores[:, 0])
            seconds = chunk.seconds * work[chunk.rows] / work[chunk.rows].sum()
            scores, details = np.split(chunk.scores, [self.evaluator.breakdown.at_sites.stop], axis=1)
            own_keys = [keys[row] for row in chunk.rows]
            entries = dict(
                zip(own_keys, np.column_stack([scores.reshape(len(seconds), -1), seconds]), strict=True)
            )
            flat = dict(zip(own_keys, details.reshape(len(seconds), -1), strict=True))
            self._known.update(entries)
            self._details.update(flat)
            if self._cache:
                self._cache.put(entries | {self._second_key(key): value for key, value in flat.items()})

    def entries(self, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (coalitions, 1 + sites, metrics), and each one's share of its chunk's time."""
        shape = (self.evaluator.breakdown.at_sites.stop, len(self.evaluator.metrics))
        entries = np.array([self._known[key] for key in keys]).reshape(len(keys), shape[0] * shape[1] + 1)
        return entries[:, :-1].reshape(len(keys), *shape), entries[:, -1]

    def details(self, keys: Sequence[bytes], metric: int) -> np.ndarray:
        """Return a metric's other entries (coalitions, entries). NaN means that the cache had none."""
        breakdown, n_metrics = self.evaluator.breakdown, len(self.evaluator.metrics)
        unknown = np.full((breakdown.size - breakdown.at_sites.stop) * n_metrics, np.nan)
        rows = [self._details.get(key, unknown)[metric::n_metrics] for key in keys]
        return np.array(rows).reshape(len(keys), len(unknown) // n_metrics)

    def learning_curve(self, progress: Progress) -> np.ndarray:
        """Return the grand coalition's scores (rounds + 1, metrics)."""
        (grand,) = self.keys(np.ones((1, len(self.evaluator.members)), dtype=bool))
        key = hashlib.sha256(b"curve" + grand).digest()
        if self._cache and key not in self._known:
            self._known.update(self._cache.get([key]))
        if key not in self._known:
            progress.start("Learning curve", None)
            self._known[key] = self.evaluator.learning_curve().ravel()
            if self._cache:
                self._cache.put({key: self._known[key]})
        return self._known[key].reshape(-1, len(self.evaluator.metrics))

    def _second_key(self, key: bytes) -> bytes:
        breakdown = self.evaluator.breakdown
        return hashlib.sha256(f"details {breakdown.size} {breakdown.digest}".encode() + key).digest()

    def _check_finite(self, coalitions: np.ndarray, scores: np.ndarray) -> None:
        for coalition in coalitions[~np.isfinite(scores).all(axis=1)][:1]:
            members = sorted(self.evaluator.members[i].name for i in np.flatnonzero(coalition).tolist())
            raise InputError(
                f"Training diverged for coalition {{{', '.join(members)}}}: its scores are not finite. "
                f"{self.evaluator.divergence_remedy}"
            )
