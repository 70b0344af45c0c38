"""Games whose answers are known without the code."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from flce.core.game import BatchGame, Game


def names(n: int) -> list[str]:
    return [f"c{i}" for i in range(n)]


def table_game(utilities: ArrayLike) -> Game:
    """The game whose coalition with bit mask m (client 0 the lowest bit) has utilities[m]."""
    table = np.asarray(utilities, dtype=float)
    n = len(table).bit_length() - 1
    return BatchGame(names(n), lambda coalitions: table[coalitions @ 2 ** np.arange(n)])


def additive_game(worth: ArrayLike, empty: float = 0.0) -> Game:
    """Each client adds its own worth to any coalition."""
    each = np.asarray(worth, dtype=float)
    return BatchGame(names(len(each)), lambda coalitions: empty + coalitions @ each)


def glove_game(left: int = 2, right: int = 1) -> Game:
    """A coalition is worth its pairs of gloves. The first clients hold a left one, the rest a right one."""
    return BatchGame(
        names(left + right), lambda c: np.minimum(c[:, :left].sum(1), c[:, left:].sum(1)).astype(float)
    )


def airport_game(costs: ArrayLike) -> Game:
    """A coalition's runway costs as much as its most demanding member's."""
    each = np.asarray(costs, dtype=float)
    return BatchGame(names(len(each)), lambda coalitions: (coalitions * each).max(axis=1))


def bankruptcy_game(estate: float, claims: ArrayLike) -> Game:
    """A coalition gets what is left once everyone else is paid in full."""
    each = np.asarray(claims, dtype=float)
    return BatchGame(names(len(each)), lambda coalitions: np.maximum(0.0, estate - ~coalitions @ each))


def side_by_side(game: Game, copies: int) -> Game:
    """Independent copies of a game, each with its own clients. The k-th has k times the stakes."""
    n = game.n_clients

    def utilities(coalitions: np.ndarray) -> np.ndarray:
        return np.sum([(k + 1) * game(coalitions[:, k * n : (k + 1) * n]) for k in range(copies)], axis=0)

    return BatchGame(names(n * copies), utilities)


@dataclass(frozen=True)
class Solved:
    """A game, and each scheme's contributions in it."""

    game: Game
    shapley: tuple[float, ...]
    banzhaf: tuple[float, ...]
    least_core: tuple[float, ...]
    """The point of the least core that has the least norm."""
    deficit: float
    """The most that a coalition gains by breaking away from the least core."""
    nucleolus: tuple[float, ...]
    """The prenucleolus, where the clients gain more apart than together."""


def _additive(worth: tuple[float, ...], empty: float = 0.0) -> Solved:
    return Solved(additive_game(worth, empty), worth, worth, worth, 0, worth)


SOLVED = {
    "glove": Solved(glove_game(), (1 / 6, 1 / 6, 2 / 3), (1 / 4, 1 / 4, 3 / 4), (0, 0, 1), 0, (0, 0, 1)),
    # The singletons' excesses average (50 − 18) / 4 = 8, and no other coalition's is larger.
    "airport": Solved(
        airport_game([8, 11, 13, 18]), (2, 3, 4, 9), (1, 1.75, 2.75, 7.75), (0, 3, 5, 10), 8, (0, 3, 5, 10)
    ),
    "estate": Solved(
        bankruptcy_game(200, [100, 200, 300]),
        (100 / 3, 250 / 3, 250 / 3),
        (25, 75, 75),
        (50, 75, 75),
        -50,
        (50, 75, 75),
    ),
    "pair": Solved(table_game([0, 0, 0, 1]), (0.5, 0.5), (0.5, 0.5), (0.5, 0.5), -0.5, (0.5, 0.5)),
    "additive": _additive((100, 200, 300)),
    "cancelling": _additive((1, 0, -1)),
    "head-start": _additive((0.1, 0), empty=0.8),
    "alone": _additive((0.3,), empty=0.5),
    "worthless": _additive((0, 0, 0), empty=0.5),
}
