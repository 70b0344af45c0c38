"""The game that a comparison's methods share: the mean over some training seeds."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from flce.core.game import Game
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.estimators.subsets import all_coalitions
from flce.pipelines.inputs.opening import Inputs
from flce.valuing.runner import MethodRunner
from flce.valuing.uncertainty.intervals import conclude


class MeanGame(Game):
    """Holds a runner for each repeat, so that no coalition is trained twice."""

    def __init__(self, inputs: Inputs, repeats: range, progress: Progress) -> None:
        self.runners = [MethodRunner(inputs.source, inputs.settings.for_repeat(r), progress) for r in repeats]
        self.source = self.runners[0].source
        super().__init__(self.source.clients)
        self.table: np.ndarray | None = None
        """Every coalition's utility, by bit mask, once `enumerate` was called."""

    @property
    def is_affordable(self) -> bool:
        """Whether every coalition can be trained."""
        return self.source.has_game and 2**self.n_clients - 1 <= self.runners[0].game.affordable

    def enumerate(self) -> None:
        if self.table is None:
            self.table = self(all_coalitions(self.n_clients))

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        if self.table is not None:
            return np.asarray(self.table[coalitions @ (1 << np.arange(self.n_clients))])
        games = [runner.game for runner in self.runners]
        for game in games:
            game.begin(None)
        return np.asarray(
            np.mean(self.source.together([partial(game, coalitions) for game in games]), axis=0)
        )

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        distinct, places = np.unique(coalitions, axis=0, return_inverse=True)
        self(distinct)
        return np.asarray(np.mean([runner.game.entries(distinct) for runner in self.runners], axis=0)[places])

    def value(
        self, method: Any, seed: int, budget: int | None = None, options: Mapping[str, Any] | None = None
    ) -> Valuation:
        """Run a method on each repeat, with sampling seeds from `seed` on, and average."""
        arguments = {"budget": budget, "options": options, "in_detail": True}
        repeats = [
            partial(runner.value_with_curve, method, **arguments, seed=seed + repeat)
            for repeat, runner in enumerate(self.runners)
        ]
        return self.source.with_costs(conclude(self.source.together(repeats)))
