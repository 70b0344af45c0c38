"""Measuring each client for the flags: from the grand coalition's rounds, and from a model trained alone."""

import hashlib
from functools import partial
from itertools import islice
from typing import cast

import numpy as np
import torch
from torch import Tensor

from flce.audit.detectors.labels import SoloModels
from flce.audit.detectors.lengths import Lengths
from flce.audit.detectors.lengths_reader import LengthReader
from flce.audit.detectors.likeness import Likeness
from flce.audit.detectors.likeness_reader import LikenessReader
from flce.audit.detectors.orders import measure_orders
from flce.audit.detectors.rules import EARLY_ROUNDS, Evidence
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.paths import cache_dir
from flce.evaluators.cache import Cache
from flce.federated.score_queue import ScoreQueue
from flce.rounds.history import History, Round
from flce.rounds.replay import rebuild
from flce.rounds.trained import TrainedHistory
from flce.sources.source import Source

VERSION = 5
"""Part of the cache key: raise it whenever a measure changes."""
MOST_ROUNDS = 10
"""The most rounds in which effects are measured: how much lower the model scores without each client."""
MOST_SCORINGS = 400
"""The most models that are scored to measure those effects."""
MOST_FLOATS = 2**22
"""Models are built and scored in chunks of about this many parameters."""
MOST_HELD = 2**27
"""The limit on clients × parameters. Two such arrays are held, and together take a gigabyte."""
LEAST_COSINES = 3
"""One or two cosines of an honest update are often near zero by chance."""


def gather(source: Source, *, effects: bool = False) -> Evidence:
    """Measure every client, or read the measures from the cache. `effects` adds those of some rounds."""
    history, clients = source.history(), tuple(sorted(source.names))
    metrics, n_rounds = history.metrics, history.n_rounds
    # One update moves accuracy by a test row or two, which is noise; a loss shows its direction.
    metric = None if not (effects and metrics) else "log-loss" if "log-loss" in metrics else metrics[0]
    count = 0 if metric is None else min(MOST_ROUNDS, n_rounds, max(1, MOST_SCORINGS // len(clients)))
    # A model learns most in its first rounds, so more of those are measured.
    rounds = (
        np.maximum(np.geomspace(1, n_rounds, count).round(), np.arange(1, count + 1)).astype(int).tolist()
    )

    key = hashlib.sha256(digest("evidence", VERSION, history.digest, metric, rounds).encode()).digest()
    cache = Cache(cache_dir()) if source.settings.cache and history.digest else None
    if cache is None or (table := cache.get([key]).get(key)) is None:
        table = _measure(source, metric, rounds)
        if cache:
            cache.put({key: table.ravel()})
    rows = iter(table.reshape(-1, len(clients)))
    likeness = Likeness(*islice(rows, len(Likeness._fields)))
    lengths = Lengths(*islice(rows, len(Lengths._fields)))
    by_round = dict(zip(rounds, islice(rows, count), strict=True))
    solo = SoloModels(
        clients,
        next(rows),
        next(rows),
        next(rows),
        has_extreme_targets=bool(source.clients and source.clients.has_extreme_targets),
    )
    return Evidence(clients, by_round, metric, solo, likeness, lengths, *rows)


def _measure(source: Source, metric: str | None, rounds: list[int]) -> np.ndarray:
    """Return a row for each measure, with the clients in the order of their names."""
    history = source.history()
    reader, unmeasured = _UpdateReader(history), np.full(len(history.clients), np.nan)
    likeness, lengths = LikenessReader(history, reader.n_parameters), LengthReader(history)
    # A model trained on one client alone is the best evidence, unless the client may lack whole classes.
    trains_alone = (
        bool(source.learners)
        and bool(history.metrics)
        and source.describe()["task"] in ("binary", "regression")
    )

    def read_rounds() -> list[np.ndarray]:
        effects, queue = [], ScoreQueue(history.score, history.scorer.floats_per_scoring)
        for round_ in history:
            for each in (reader, likeness, lengths):
                each.read(round_)
            if metric and round_.number in rounds:
                effects.append((round_.present, _queue_effects(history, round_, queue)))
        queue.flush()
        return [_effects(*each, history.metrics.index(str(metric))) for each in effects]

    def order_rows() -> list[np.ndarray]:
        return measure_orders(cast(TrainedHistory, history)) if trains_alone else [unmeasured] * 3

    with history.limit_threads():
        effects, orders = source.scheduler.together([read_rounds, order_rows])
        early = late = [unmeasured] * 2
        if not trains_alone and "auc" in history.metrics:
            early = source.scheduler.together([partial(reader.early, 1), partial(reader.early, -1)])
        elif not trains_alone and history.metrics:
            # In a regression, first updates mostly move the mean to the client's own.
            late = [reader.late(1), reader.late(-1)]
    others = np.array([*effects, *orders, reader.present, reader.idle, reader.structure(), *early, *late])
    order = [history.clients.index(client) for client in sorted(history.clients)]
    return np.array([*likeness.result(), *lengths.result(), *others[:, order]])


class _UpdateReader:
    """Keeps two vectors a client: the direction of its last update, and the sum of its first ones."""

    def __init__(self, history: History) -> None:
        self._history, self._initial = history, history.initial()
        # Buffers are left alone: a variance moved backwards could turn negative.
        self._learnt = history.trainable(torch.arange(len(self._initial), device=self._initial.device))
        n, self.n_parameters = len(history.clients), len(self._learnt)
        if n * len(self._learnt) > MOST_HELD:
            raise InputError(f"{n:,} clients × {len(self._learnt):,} parameters exceed {MOST_HELD:,}")
        self._last, self._early = self._initial.new_zeros(2, n, len(self._learnt))
        self._end = self._initial
        self.present, self.idle, self._lengths = np.zeros((3, n))
        self._squares, self._counts = np.zeros((2, 2, n))

    def read(self, round_: Round) -> None:
        updates, present = self._history.trainable(round_.updates), np.flatnonzero(round_.present)
        all_directions = self._initial.new_zeros(len(self._learnt))
        for i in present:
            all_directions += _unit(updates[i])
        for i in present:
            self.present[i] += 1
            if self.present[i] <= EARLY_ROUNDS:
                self._early[i] += updates[i]
            if not updates[i].any():
                self.idle[i] += 1
                continue
            own = _unit(updates[i])
            for kind, other in enumerate((self._last[i], all_directions - own)):
                if (length := float(other.norm())) > 1e-3:
                    self._squares[kind, i] += len(own) * (float(own @ other) / length) ** 2
                    self._counts[kind, i] += 1
            self._last[i], self._lengths[i] = own, float(updates[i].norm())
        self._end = round_.end

    def structure(self) -> np.ndarray:
        """Return the mean of d · cos² to the client's last update or to the others', whichever is larger.

        For noise in d dimensions both have expectation 1. The square makes opposition count as structure.
        """
        means = self._squares / np.where(self._counts > 0, self._counts, np.nan)
        return np.where(self._counts.sum(axis=0) >= LEAST_COSINES, np.fmax(*means), np.nan)

    def early(self, sign: int) -> np.ndarray:
        """Return the test concordance of the initial model plus, or minus, each client's first updates."""
        return self._moved(self._initial, self._early, np.full(len(self._early), sign))

    def late(self, sign: int) -> np.ndarray:
        """Return the test concordance of the final model plus, or minus, each client's last update."""
        return self._moved(self._end, self._last, sign * self._lengths)

    def _moved(self, start: Tensor, steps: Tensor, factors: np.ndarray) -> np.ndarray:
        scores, size = [], max(1, MOST_FLOATS // len(start))
        for step, factor in zip(steps.split(size), start.new_tensor(factors).split(size), strict=True):
            models = start.repeat(len(step), 1)
            models[:, self._learnt] += factor[:, None] * step
            scores.append(self._history.scorer.concordance(models))
        return np.concatenate(scores)


def _unit(vector: Tensor) -> Tensor:
    return vector / vector.norm().clamp(min=1e-30)


def _queue_effects(history: History, round_: Round, queue: ScoreQueue) -> list[np.ndarray]:
    """Return a list for the queue to fill: the round's model's scores, and then those without each client."""
    scores: list[np.ndarray] = []
    n = int(round_.present.sum())
    queue.add(round_.end[None], scores.extend)
    if n == 1:
        queue.add(round_.start[None], scores.extend)
    elif n:
        active, others = round_.without_absent(), ~np.eye(n, dtype=bool)
        size = max(1, MOST_FLOATS // len(round_.end))
        for first in range(0, n, size):
            queue.add(rebuild(history, active, others[first : first + size]), scores.extend)
    return scores


def _effects(present: np.ndarray, scores: list[np.ndarray], metric: int) -> np.ndarray:
    """Return how much lower the round's model would have scored without each client; NaN for the absent."""
    effects, column = np.full(len(present), np.nan), np.array(scores)[:, metric]
    effects[present] = column[0] - column[1:]
    return effects
