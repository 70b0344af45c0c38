"""The game among owners: an owner joins a coalition with all of its names at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flce.core.game import Game
from flce.core.owners import Owners


class OwnedGame(Game):
    def __init__(self, game: Game, owners: Owners) -> None:
        super().__init__(owners.names)
        self.affordable, self.most_batches = game.affordable, game.most_batches
        self.breakdown = game.breakdown
        self._game = game
        self._columns = owners.matrix(self.clients, game.clients).argmax(axis=0)

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        return self._game(coalitions[:, self._columns])

    def begin(self, n_coalitions: int | None) -> None:
        self._game.begin(n_coalitions)

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        return self._game.details(coalitions[:, self._columns])

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        return self._game.entries(coalitions[:, self._columns])

    def seconds(self, n_coalitions: int) -> float | None:
        return self._game.seconds(n_coalitions)
