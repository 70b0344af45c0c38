"""More games, and answers known without the code, beside those of `flce.testing.games`."""

import itertools
import math

import numpy as np

from flce.core.game import BatchGame, Profiles
from flce.testing.games import names, table_game


def random_game(n, seed):
    """Independent normal utilities, the empty coalition's too."""
    return table_game(np.random.default_rng(seed).normal(size=2**n))


def airport_shapley(costs):
    """Each stretch of runway is shared equally by those who need it (Littlechild and Owen, 1973)."""
    order = np.argsort(costs)
    stretches = np.diff(np.asarray(costs, dtype=float)[order], prepend=0)
    return np.cumsum(stretches / np.arange(len(costs), 0, -1))[np.argsort(order)]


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
    utility = {
        members: game(np.array([members]))[0] for members in itertools.product([False, True], repeat=n)
    }
    values = [0.0] * n
    for order in itertools.permutations(range(n)):
        members = [False] * n
        for client in order:
            before = utility[tuple(members)]
            members[client] = True
            values[client] += utility[tuple(members)] - before
    return np.array(values) / math.factorial(n)
