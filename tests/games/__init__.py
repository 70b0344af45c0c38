"""Games whose answers are known without the code."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from flce.core.game import BatchGame, Game, Profiles


def names(n):
    return [f"c{i}" for i in range(n)]


def table_game(utilities):
    """The game whose coalition with bit mask m (client 0 the lowest bit) has utilities[m]."""
    utilities = np.asarray(utilities, dtype=float)
    n = len(utilities).bit_length() - 1
    return BatchGame(names(n), lambda coalitions: utilities[coalitions @ 2 ** np.arange(n)])


def random_game(n, seed):
    """Independent normal utilities, the empty coalition's too."""
    return table_game(np.random.default_rng(seed).normal(size=2**n))


def additive_game(worth, empty=0.0):
    worth = np.asarray(worth, dtype=float)
    return BatchGame(names(len(worth)), lambda coalitions: empty + coalitions @ worth)


def glove_game(left=2, right=1):
    """A coalition is worth its pairs of gloves. The first clients hold a left one, the rest a right one."""
    return BatchGame(
        names(left + right), lambda c: np.minimum(c[:, :left].sum(1), c[:, left:].sum(1)).astype(float)
    )


def airport_game(costs):
    """A coalition's runway costs as much as its most demanding member's."""
    return BatchGame(names(len(costs)), lambda c: (c * np.asarray(costs, dtype=float)).max(axis=1))


def airport_shapley(costs):
    """Each stretch of runway is shared equally by those who need it (Littlechild and Owen, 1973)."""
    order = np.argsort(costs)
    stretches = np.diff(np.asarray(costs, dtype=float)[order], prepend=0)
    return np.cumsum(stretches / np.arange(len(costs), 0, -1))[np.argsort(order)]


def bankruptcy_game(estate, claims):
    """A coalition gets what is left once everyone else is paid in full."""
    return BatchGame(names(len(claims)), lambda c: np.maximum(0.0, estate - ~c @ np.asarray(claims)))


def saturating_game(n, seed=0):
    """Like accuracy: 0 for nobody, 0.6 and more for anybody, levelling off with rows. It has profiles."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(10, 300, n)
    positive = rng.uniform(0.1, 0.9, n)

    def accuracy(coalitions):
        rows = coalitions @ sizes
        imbalance = coalitions @ (sizes * positive) / np.maximum(rows, 1) - 0.5
        return (rows > 0) * (0.95 - 0.3 * np.exp(-rows / 300) - 0.5 * imbalance**2)

    game = BatchGame(names(n), accuracy)
    game.profiles = Profiles(sizes, np.column_stack([1 - positive, positive]), rng.normal(size=(n, 3)))
    return game


def relabelled(game, order):
    """The same game with its clients listed in another order: client j is the original's order[j]."""
    return BatchGame([game.clients[i] for i in order], lambda c: game(c[:, np.argsort(order)]))


def shapley_by_definition(game):
    """The mean marginal utility over all n! orders, in a plain loop."""
    n = game.n_clients
    values = np.zeros(n)
    for order in itertools.permutations(range(n)):
        coalition = np.zeros((1, n), dtype=bool)
        for client in order:
            before = game(coalition)[0]
            coalition[0, client] = True
            values[client] += game(coalition)[0] - before
    return values / math.factorial(n)


@dataclass(frozen=True)
class Solved:
    game: Game
    shapley: tuple
    banzhaf: tuple
    least_core: tuple
    deficit: float
    nucleolus: tuple
    """The prenucleolus, where the clients gain more apart than together."""


def _additive(worth, empty=0.0):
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


def side_by_side(game, copies):
    """Independent copies of a game, the k-th with k times the stakes. Their Shapley values carry over."""
    n = game.n_clients
    return BatchGame(
        names(n * copies), lambda c: sum((k + 1) * game(c[:, k * n : (k + 1) * n]) for k in range(copies))
    )
