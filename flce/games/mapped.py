"""A game among other players: its own clients in another order, or their owners."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from flce.core.game import Game, Profiles


class MappedGame(Game):
    def __init__(
        self,
        game: Game,
        players: Iterable[str],
        player_of: Mapping[str, str] | None = None,
        profiles: Callable[[], Profiles | None] | None = None,
    ) -> None:
        """Each client of `game` joins a coalition whenever its player does. By default that is itself.

        A client that `player_of` lacks joins none.
        Players that stand for several clients come with their own `profiles`.
        """
        super().__init__(players)
        self.affordable, self.most_batches = game.affordable, game.most_batches
        self.breakdown, self._game, self._profiles = game.breakdown, game, profiles
        place = {player: i for i, player in enumerate(self.clients)}
        self.columns = np.array(
            [place.get(player_of.get(name, "") if player_of else name, -1) for name in game.clients]
        )
        """Indexing an axis of players by this gives the wrapped game's clients."""

    @cached_property
    def profiles(self) -> Profiles | None:
        if self._profiles:
            return self._profiles()
        given, order = self._game.profiles, np.argsort(self.columns)
        return given and Profiles(given.sizes[order], given.labels[order], given.means[order])

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        return self._game(self._of_clients(coalitions))

    def begin(self, n_coalitions: int | None) -> None:
        self._game.begin(n_coalitions)

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        return self._game.details(self._of_clients(coalitions))

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        return self._game.entries(self._of_clients(coalitions))

    def _of_clients(self, coalitions: np.ndarray) -> np.ndarray:
        return np.asarray(coalitions[:, self.columns] & (self.columns >= 0))

    def seconds(self, n_coalitions: int) -> float | None:
        return self._game.seconds(n_coalitions)
