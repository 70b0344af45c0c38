"""The evaluator that fits one model in one piece for each coalition: on its rows, or on its columns."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch

from flce.core.digests import digest
from flce.core.member import Member
from flce.core.scikit import ENGINE
from flce.evaluators.evaluator import Advance, Chunk, Evaluator
from flce.evaluators.fitted.cores import Done
from flce.evaluators.fitted.fitter import CoalitionData, Fitter
from flce.scoring.test_sets.test_set import TestSet
from flce.training.threads import torch_threads

Spread = Callable[[CoalitionData, Fitter, np.ndarray], Iterator[Done]]
"""Fits coalitions somewhere, such as on this machine's cores or on a cluster."""

AFFORDABLE_NUMBERS = 1e9
"""A linear model gets through this many numbers, over all its fits, in about a minute."""
OTHER_MODELS, MOST_FITS = 5, 600
"""Other models, such as trees, take about so many times as long, and manage no more fits a minute."""
CHUNK_SECONDS = 2.0
"""Scores are passed on to the cache about this often."""
MOST_WARNINGS = 5
log = logging.getLogger("flce")


class FittedEvaluator(Evaluator):
    test_set: TestSet

    def __init__(self, parts: CoalitionData, fitter: Fitter, test_set: TestSet, spread: Spread) -> None:
        self.parts, self.fitter = parts.by_digest(), fitter
        self.test_set, self.spread = test_set, spread
        self._warned: set[str] = set()
        self.members = [
            Member(name, len(rows), parts.member_digest(name), not np.ptp(rows.targets))
            for name, rows in self.parts.members.items()
        ]
        # Margins and bare labels are no probabilities, so they have no log-loss.
        self.metrics = tuple(
            name for name in test_set.metrics if fitter.has_probabilities or name != "log-loss"
        )
        self._columns = [test_set.metrics.index(name) for name in self.metrics]
        self.affordable = int(np.clip(AFFORDABLE_NUMBERS / (parts.sizes.sum() / 2), 2**8, 2**10))
        self.models_a_minute = 1 / (1 / MOST_FITS + parts.sizes.sum() / 2 * OTHER_MODELS / AFFORDABLE_NUMBERS)
        if fitter.engine != ENGINE:
            self.divergence_remedy = "Lower --lr, or look for extreme values in their data."

    @cached_property
    def fingerprint(self) -> str:
        test_set, schema, extra = self.test_set, self.test_set.schema, self.test_set.extra
        scoring = (
            test_set.weighting,
            schema.task,
            schema.n_outputs,
            schema.target_scale,
            extra and extra.fingerprint,
        )
        return digest("fitted", self.fitter.fingerprint, self.parts.shared_digest, digest(*scoring))

    def evaluate(self, coalitions: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        has_data = coalitions @ self.parts.sizes > 0
        if len(bare := np.flatnonzero(~has_data)):  # In a vertical federation, the target's holder alone.
            advance(bare, 1.0)
            yield Chunk(bare, np.tile(self.constant_scores(), (len(bare), 1, 1)), 0.0)
        if has_data.any():
            yield from _gathered(self._fit_and_score(coalitions, np.flatnonzero(has_data), advance))

    def constant_scores(self, only: str | None = None) -> np.ndarray:
        return self._constant_scores

    @cached_property
    def _constant_scores(self) -> np.ndarray:
        with torch_threads(1):
            return self.test_set.constant_scores()[:, self._columns]

    def _fit_and_score(self, coalitions: np.ndarray, wanted: np.ndarray, advance: Advance) -> Iterator[Chunk]:
        for rows, fitted in self.spread(self.parts, self.fitter, coalitions[wanted]):
            for note in fitted.warnings:
                if note not in self._warned and len(self._warned) < MOST_WARNINGS:
                    self._warned.add(note)
                    log.warning("The model warned while it was fitted: %s", note)
            with torch_threads(1):
                scores = self.test_set.score(torch.from_numpy(fitted.outputs))[..., self._columns]
            advance(wanted[rows], 1.0)
            yield Chunk(wanted[rows], scores, fitted.seconds)


def _gathered(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Join brief chunks, since each costs a write to the disk. What is done before an error is not lost."""
    held: list[Chunk] = []
    started = time.perf_counter()

    def release() -> Iterator[Chunk]:
        if held:
            rows, scores = np.concatenate([c.rows for c in held]), np.concatenate([c.scores for c in held])
            seconds = sum(chunk.seconds for chunk in held)
            held.clear()
            yield Chunk(rows, scores, seconds)

    try:
        for chunk in chunks:
            held.append(chunk)
            if time.perf_counter() - started > CHUNK_SECONDS:
                yield from release()
                started = time.perf_counter()
    except (Exception, KeyboardInterrupt):
        yield from release()
        raise
    yield from release()
