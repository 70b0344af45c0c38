"""How much lower some rounds' models would have scored without each client.

Reports show this where the method has no contributions by round. It flags nobody, and is measured like a
detector only so that it shares their reading of the rounds, and their cache.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.audit.detectors.detector import MOST_FLOATS, UpdateDetector
from flce.rounds.replay import rebuild

if TYPE_CHECKING:
    from torch import Tensor

    from flce.rounds.history import Round

MOST_ROUNDS = 10
MOST_SCORINGS = 400
"""The most models that are scored, over all those rounds."""


class ScoreDrops(NamedTuple):
    drops: np.ndarray
    """(measured rounds, clients), with NaN for the absent."""


class RoundEffects(UpdateDetector[ScoreDrops]):
    name = "each update’s effect on the score"
    raises = ()
    cached_as = ScoreDrops

    def applies(self) -> bool:
        return bool(self.history.metrics)

    @property
    def metric(self) -> str:
        """One update moves accuracy by a test row or two, which is noise; a loss shows its direction."""
        return "log-loss" if "log-loss" in self.history.metrics else self.history.metrics[0]

    @property
    def _rounds(self) -> list[int]:
        """A model learns most in its first rounds, so more of those are measured."""
        n_rounds = self.history.n_rounds
        count = min(MOST_ROUNDS, n_rounds, max(1, MOST_SCORINGS // len(self.clients)))
        return [max(round(number), least) for least, number in enumerate(np.geomspace(1, n_rounds, count), 1)]

    def start(self, n_parameters: int) -> None:
        from flce.federated.score_queue import ScoreQueue  # It imports torch.

        self._queue = ScoreQueue(self.history.score, self.history.scorer.floats_per_scoring)
        self._scores: dict[int, list[np.ndarray]] = {number: [] for number in self._rounds}
        """The queue fills these: the scores of the round's model, and then those without each client."""
        self._present: list[np.ndarray] = []

    def read(self, round_: Round, updates: Tensor) -> None:
        if round_.number not in self._scores:
            return
        self._present.append(round_.present)
        receive, n = self._scores[round_.number].extend, int(round_.present.sum())
        self._queue.add(round_.end[None], receive)
        if n == 1:
            self._queue.add(round_.start[None], receive)
        elif n:
            active, others = round_.without_absent(), ~np.eye(n, dtype=bool)
            size = max(1, MOST_FLOATS // len(round_.end))
            for first in range(0, n, size):
                self._queue.add(rebuild(self.history, active, others[first : first + size]), receive)

    def measure(self) -> ScoreDrops:
        self._queue.flush()
        drops = np.full(np.shape(self._present), np.nan)
        for row, present, scores in zip(drops, self._present, self._scores.values(), strict=True):
            column = np.array(scores)[:, self.history.metrics.index(self.metric)]
            row[present] = column[0] - column[1:]
        return ScoreDrops(drops)

    def judge(self, found: ScoreDrops) -> tuple[()]:
        return ()

    def note(self, found: ScoreDrops) -> tuple[()]:
        return ()

    def by_round(self, found: ScoreDrops) -> dict[str, dict[str, float]]:
        return {
            str(number): dict(zip(self.where(np.isfinite(row)), row[np.isfinite(row)].tolist(), strict=True))
            for number, row in zip(self._rounds, found.drops, strict=True)
        }
