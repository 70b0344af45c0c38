"""A game with its clients in order of name, so that a sampler's draws do not depend on the order given."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from flce.core.game import Game, Profiles


class SortedGame(Game):
    def __init__(self, game: Game, profiles: Callable[[], Profiles | None]) -> None:
        super().__init__(sorted(game.clients))
        self.most_batches = game.most_batches
        self._game = game
        self._profiles = profiles
        position = {client: i for i, client in enumerate(self.clients)}
        self.restore = np.array([position[client] for client in game.clients])
        """Indexing a client axis by this gives the wrapped game's order."""

    @cached_property
    def profiles(self) -> Profiles | None:
        if (given := self._profiles()) is None:
            return None
        order = np.argsort(self.restore)
        return Profiles(given.sizes[order], given.labels[order], given.means[order])

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        return self._game(coalitions[:, self.restore])
