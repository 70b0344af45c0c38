"""The mean of several games among the same clients: one for each seed, or for each fold."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.game import Game
from flce.data.name_order import in_reading_order

Together = Callable[[Sequence[Callable[[], Any]]], list[Any]]
"""Runs independent tasks, and returns their results."""


class MeanGame(Game):
    def __init__(self, games: Sequence[Game], together: Together, *, share_test_rows: bool) -> None:
        """Seeds share their test rows. Folds do not, so their blocks count apart, unless they were dealt so
        that a block spans all folds.
        """
        first, breakdowns = games[0], [game.breakdown for game in games]
        super().__init__(first.clients)
        self._games, self._together, self._share_test_rows = games, together, share_test_rows
        self.affordable = max(first.affordable // len(games), min(first.affordable, 2**8))
        self.breakdown = first.breakdown
        self._share_blocks = all(each.dealt_from for each in breakdowns)
        if not share_test_rows and first.breakdown.n_blocks:
            over_folds = max if self._share_blocks else sum
            self.breakdown = Breakdown(
                n_blocks=over_folds(each.n_blocks for each in breakdowns),
                classes=tuple(dict.fromkeys(label for each in breakdowns for label in each.classes)),
                slices=tuple(in_reading_order({name for each in breakdowns for name in each.slices})),
                n_strata=over_folds(each.n_strata for each in breakdowns),
            )

    def begin(self, n_coalitions: int | None) -> None:
        for game in self._games:
            game.begin(n_coalitions and n_coalitions * len(self._games))

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        utilities = self._together([partial(game, coalitions) for game in self._games])
        return np.asarray(np.mean(utilities, axis=0))

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        found = [game.details(coalitions) for game in self._games]
        joins: dict[str, Callable[..., Any]] = {"seconds": np.sum, "trained": np.any}
        return {
            name: joins.get(name, np.mean)([own[name] for own in found], axis=0)
            for name in found[0]
            if all(name in own for own in found)
        }

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        if self._share_test_rows:
            return np.asarray(np.mean([game.entries(coalitions) for game in self._games], axis=0))
        whole, first_block = self.breakdown, self.breakdown.at_blocks.start
        result = np.zeros((len(coalitions), whole.size))
        for game in self._games:
            own, entries = game.breakdown, game.entries(coalitions)
            places = [
                0,
                *range(first_block, first_block + own.n_blocks),
                *(whole.at_classes.start + whole.classes.index(label) for label in own.classes),
                *(whole.at_slices.start + whole.slices.index(name) for name in own.slices),
            ]
            result[:, places] += np.delete(entries, own.at_sites, axis=1) / len(self._games)
            first_block += 0 if self._share_blocks else own.n_blocks
        return result

    def seconds(self, n_coalitions: int) -> float | None:
        return self._games[0].seconds(n_coalitions * len(self._games))
