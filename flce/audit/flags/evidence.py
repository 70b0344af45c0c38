"""What clients' updates show, from a pass over the grand coalition's rounds and a training each alone."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from flce.audit.flags.orders import has_extreme_targets, measure_orders
from flce.audit.flags.rules import EARLY_ROUNDS, Evidence
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.paths import cache_dir
from flce.evaluators.cache import Cache
from flce.training.history import History, Round
from flce.valuing.sources import FederatedData, Source

VERSION = 4
"""Part of the cache key: raise it whenever a measure changes."""
MOST_ROUNDS, MOST_SCORINGS = 10, 400
"""Limits on the rounds whose effects are scored, and on the models scored for that."""
MOST_FLOATS = 2**22
MOST_HELD = 2**27
"""Clients × parameters. Two such arrays take a gigabyte; running out of memory would cost the valuation."""
LEAST_COSINES = 3
"""One or two cosines of an honest update are often near zero by chance."""


def gather(source: Source, *, effects: bool = False) -> Evidence:
    """Measure every client, or read the measures from the cache. `effects` adds those of some rounds."""
    clients = tuple(sorted(source.clients))
    if isinstance(source, FederatedData):  # Its history would start an engine, which the cache may spare.
        job, n_rounds = source.scores.job, source.settings.rounds
        subject = (source.federation.digest, job.fingerprint())
        metrics = () if job.federation.test is None else job.metrics
    else:
        history = source.history()
        subject, metrics, n_rounds = (history.digest, ""), history.metrics, history.n_rounds
    # One update moves accuracy by a test row or two, which is noise; a loss shows its direction.
    metric = None if not (effects and metrics) else "log-loss" if "log-loss" in metrics else metrics[0]
    count = 0 if metric is None else min(MOST_ROUNDS, n_rounds, max(1, MOST_SCORINGS // len(clients)))
    # Most is learnt early, so the rounds lie closer there.
    rounds = (
        np.maximum(np.geomspace(1, n_rounds, count).round(), np.arange(1, count + 1)).astype(int).tolist()
    )

    key = hashlib.sha256(digest("evidence", VERSION, subject, metric, rounds).encode()).digest()
    cache = Cache(cache_dir()) if source.settings.cache and subject[0] else None
    if cache is None or (table := cache.get([key]).get(key)) is None:
        table = _measure(source, metric, rounds)[:, [source.history().clients.index(c) for c in clients]]
        if cache:
            cache.put({key: table.ravel()})
    rows = list(table.reshape(-1, len(clients)))
    by_round = dict(zip(rounds, rows[len(rows) - count :], strict=True))
    is_extreme = isinstance(source, FederatedData) and has_extreme_targets(source.federation)
    return Evidence(clients, by_round, metric, *rows[: len(rows) - count], has_extreme_targets=is_extreme)


def _measure(source: Source, metric: str | None, rounds: list[int]) -> np.ndarray:
    history = source.history()
    with history.limit_threads():
        reader = _Reader(history)
        effects = []
        for round_ in history:
            reader.read(round_)
            if metric and round_.number in rounds:
                effects.append(_effects(history, round_, history.metrics.index(metric)))
        early, late, orders = (list(np.full((k, len(history.clients)), np.nan)) for k in (2, 2, 3))
        if isinstance(source, FederatedData) and history.metrics and source.federation.task != "multiclass":
            orders = measure_orders(source)
        elif "auc" in history.metrics:
            early = [reader.early(1), reader.early(-1)]
        elif history.metrics:  # In a regression, first updates mostly move the mean to the client's own.
            late = [reader.late(1), reader.late(-1)]
    return np.array([reader.present, reader.idle, reader.structure(), *early, *late, *orders, *effects])


class _Reader:
    """Keeps two vectors a client: the direction of its last update, and the sum of its first ones."""

    def __init__(self, history: History) -> None:
        self._history, self._initial = history, history.initial()
        # Buffers are left alone: a variance moved backwards could turn negative.
        self._learnt = history.trainable(torch.arange(len(self._initial), device=self._initial.device))
        n = len(history.clients)
        if n * len(self._learnt) > MOST_HELD:
            raise InputError(f"{n:,} clients × {len(self._learnt):,} parameters exceed {MOST_HELD:,}")
        self._last, self._early = self._initial.new_zeros(2, n, len(self._learnt))
        self._end = self._initial
        self.present, self.idle, self._lengths = np.zeros((3, n))
        self._squares, self._counts = np.zeros((2, 2, n))

    def read(self, round_: Round) -> None:
        updates, present = self._history.trainable(round_.updates), np.flatnonzero(round_.present)
        crowd = self._initial.new_zeros(len(self._learnt))
        for i in present:
            crowd += _unit(updates[i])
        for i in present:
            self.present[i] += 1
            if self.present[i] <= EARLY_ROUNDS:
                self._early[i] += updates[i]
            if not updates[i].any():
                self.idle[i] += 1
                continue
            own = _unit(updates[i])
            for kind, other in enumerate((self._last[i], crowd - own)):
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
        """Return the same for the final model and each client's last update."""
        return self._moved(self._end, self._last, sign * self._lengths)

    def _moved(self, start: Tensor, steps: Tensor, factors: np.ndarray) -> np.ndarray:
        scores, size = [], max(1, MOST_FLOATS // len(start))
        for step, factor in zip(steps.split(size), start.new_tensor(factors).split(size), strict=True):
            models = start.repeat(len(step), 1)
            models[:, self._learnt] += factor[:, None] * step
            scores.append(self._history.concordance(models))
        return np.concatenate(scores)


def _unit(vector: Tensor) -> Tensor:
    return vector / vector.norm().clamp(min=1e-30)


def _effects(history: History, round_: Round, metric: int) -> np.ndarray:
    """Return how much lower the round's model would have scored without each client; NaN for the absent."""
    effects, n = np.full(len(history.clients), np.nan), int(round_.present.sum())
    if n == 1:
        without = history.score(round_.start[None])[:, metric]
    elif n:
        active, others, size = (
            round_.without_absent(),
            ~np.eye(n, dtype=bool),
            max(1, MOST_FLOATS // len(round_.end)),
        )
        chunks = (history.rebuild(active, others[first : first + size]) for first in range(0, n, size))
        without = np.concatenate([history.score(models)[:, metric] for models in chunks])
    else:
        return effects
    effects[round_.present] = history.score(round_.end[None])[0, metric] - without
    return effects
