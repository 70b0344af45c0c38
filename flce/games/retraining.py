"""The game whose utility is the test score of a model that the coalition trains from the start."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import Progress
from flce.evaluators.scores import Scores
from flce.models.flat import count_trainable

# Work is counted as rows × passes × parameters. This much takes the compiled engine about a minute a core.
AFFORDABLE_WORK = 3e12


class RetrainingGame(Game):
    """One metric of `Scores`, in the user's order of clients."""

    def __init__(
        self, clients: Sequence[str], scores: Scores, metric: str, empty: str, progress: Progress
    ) -> None:
        super().__init__(clients)
        self._scores = scores
        self._job = job = scores.job
        self._metric = job.metrics.index(metric)
        self._order = [self.clients.index(name) for name in job.federation.names]
        self._empty = np.append(job.constant_scores() if empty == "constant" else [0.0] * len(job.metrics), 0)
        if np.isnan(self._empty[self._metric]):
            raise InputError(
                f"The metric {metric} is not defined for a constant prediction. Use --empty zero."
            )
        self._progress = progress
        self._planned = False
        self._trained: set[bytes] = set()

        passes = job.training.rounds * job.training.local_epochs
        self._work = job.federation.sizes.sum() / 2 * passes * count_trainable(job.model)
        self.affordable = int(np.clip(AFFORDABLE_WORK / self._work, 2**8, 2**16))

    def begin(self, n_coalitions: int | None) -> None:
        """Forget what earlier methods trained, and show one progress bar for a sampler's many batches."""
        self._trained = set()
        self._planned = n_coalitions is not None
        if self._planned:
            self._progress.start(f"Up to {n_coalitions:,} coalitions", n_coalitions)

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        members = coalitions[coalitions.any(axis=1)][:, self._order]
        keys = self._scores.keys(members)
        missing = self._scores.missing(keys)
        if self._planned:
            self._progress.advance(len(keys) - len(missing))
        elif missing:
            self._progress.start(f"Training {len(missing):,} coalitions", len(missing))
        if missing:
            self._scores.train(list(missing), members[list(missing.values())], self._progress.advance)
            self._trained.update(missing)
        return self._entries(coalitions, keys)[:, self._metric]

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        """Return every metric, the seconds of training, and whether it was trained now or came cached."""
        filled = coalitions.any(axis=1)
        keys = self._scores.keys(coalitions[filled][:, self._order])
        trained = np.zeros(len(coalitions), dtype=bool)
        trained[filled] = [key in self._trained for key in keys]
        columns = zip([*self._job.metrics, "seconds"], self._entries(coalitions, keys).T, strict=True)
        return {**dict(columns), "trained": trained}

    def seconds(self, n_coalitions: int) -> float | None:
        """Time a round, unless the work is so short that this would add to it noticeably."""
        trainer = self._scores.trainer
        if trainer.engine_name == "compiled" and n_coalitions * self._work < AFFORDABLE_WORK / 10:
            return None
        return n_coalitions * trainer.seconds_per_coalition()

    def _entries(self, coalitions: np.ndarray, keys: Sequence[bytes]) -> np.ndarray:
        entries = np.tile(self._empty, (len(coalitions), 1))
        entries[coalitions.any(axis=1)] = self._scores.entries(keys)
        return entries
