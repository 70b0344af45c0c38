"""The game that a comparison's methods share: the mean over some training seeds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flce.core.game import Game
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.estimators.subsets import all_coalitions
from flce.settings import Settings
from flce.valuing.repeats import Repeats


class SharedGame(Game):
    """Keeps every seed's scores, so that no coalition is trained twice."""

    def __init__(self, subject: object, settings: Settings, progress: Progress) -> None:
        self._repeats, self._count = Repeats(subject, settings, progress, keep=True), settings.repeats
        self.first = self._repeats.first
        super().__init__(self.first.source.names)
        self.table: np.ndarray | None = None
        """Every coalition's utility, by bit mask, once `enumerate` was called."""

    @property
    def is_affordable(self) -> bool:
        """Whether every coalition can be trained."""
        return self.first.source.has_game and 2**self.n_clients - 1 <= self.first.game.affordable

    def enumerate(self) -> None:
        if self.table is None:
            self.table = self(all_coalitions(self.n_clients))

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return np.asarray(self.table[coalitions @ (1 << np.arange(self.n_clients))])
        game = self._repeats.game(self._count)
        game.begin(None)
        return game(coalitions)

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(coalitions, axis=0, return_inverse=True)
        self(distinct)
        return np.asarray(self._repeats.game(self._count).entries(distinct)[places])

    def value(
        self, method: Any, seed: int, budget: int | None = None, options: Mapping[str, Any] | None = None
    ) -> Valuation:
        """Run a method on each repeat, with sampling seeds from `seed` on, and average."""
        runs = self._repeats.run(range(self._count), method, budget, options or {}, seed)
        return self._repeats.conclude(runs)
