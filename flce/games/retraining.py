"""The game whose utility is the test score of a model that the coalition trains from the start."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.progress import Progress
from flce.core.valuation import SITE_COLUMN
from flce.evaluators.scores import Scores


class RetrainingGame(Game):
    """One metric of `Scores`, in the user's order of clients."""

    def __init__(
        self,
        clients: Sequence[str],
        scores: Scores,
        metric: str,
        empty: str,
        progress: Progress,
        train: Callable[[Scores, list[bytes], np.ndarray], None],
    ) -> None:
        """`train` has the scores of some keys and coalitions found."""
        super().__init__(clients)
        self._scores = scores
        self._evaluator = evaluator = scores.evaluator
        self._metric = evaluator.metrics.index(metric)
        self._order = [self.clients.index(member.name) for member in evaluator.members]
        self.breakdown = scores.breakdown
        shape = (self.breakdown.size, len(evaluator.metrics))
        self._empty = evaluator.constant_scores(metric) if empty == "constant" else np.zeros(shape)
        if np.isnan(self._empty[0, self._metric]):
            raise InputError(
                f"The metric {metric} is not defined for a constant prediction. Use --empty zero."
            )
        self._progress, self._train = progress, train
        self._planned = False
        self._trained: set[bytes] = set()
        self.affordable = evaluator.affordable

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
            self._train(self._scores, list(missing), members[list(missing.values())])
            self._trained.update(missing)
        return self._entries(coalitions, keys)[0][:, 0, self._metric]

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        """Return every metric, the seconds of training, whether that was now, and each site's utility."""
        filled = coalitions.any(axis=1)
        keys = self._scores.keys(coalitions[filled][:, self._order])
        trained = np.zeros(len(coalitions), dtype=bool)
        trained[filled] = [key in self._trained for key in keys]
        scores, seconds = self._entries(coalitions, keys)
        metrics = dict(zip(self._evaluator.metrics, scores[:, 0].T, strict=True))
        by_site = dict(zip(self.breakdown.sites, scores[:, 1:, self._metric].T, strict=True))
        in_order = dict.fromkeys([*self.clients, *by_site])  # Shards are no sites.
        sites = {SITE_COLUMN + name: by_site[name] for name in in_order if name in by_site}
        return {**metrics, "seconds": seconds, "trained": trained, **sites}

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        filled = coalitions.any(axis=1)
        keys = self._scores.keys(coalitions[filled][:, self._order])
        entries = np.tile(self._empty[:, self._metric], (len(coalitions), 1))
        scores = self._scores.entries(keys)[0][..., self._metric]
        entries[filled] = np.hstack([scores, self._scores.details(keys, self._metric)])
        return entries

    def seconds(self, n_coalitions: int) -> float | None:
        return self._evaluator.seconds(n_coalitions)

    def _entries(self, coalitions: np.ndarray, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        scores = np.tile(self._empty[: self.breakdown.at_sites.stop], (len(coalitions), 1, 1))
        seconds = np.zeros(len(coalitions))
        filled = coalitions.any(axis=1)
        scores[filled], seconds[filled] = self._scores.entries(keys)
        return scores, seconds
