"""Schemes that need at most one coalition per client (Chen et al., sections 4.1 and 4.2)."""

import numpy as np

from flce.core.game import Game
from flce.estimators.subsets import MOST_CLIENTS, check_clients, gains


def random_shares(game: Game, rng: np.random.Generator) -> np.ndarray:
    """Split v(N) − v(empty) uniformly at random, from one coalition: the baseline that others must beat."""
    n = game.n_clients
    return rng.dirichlet(np.ones(n)) * gains(game, np.ones((1, n), dtype=bool))


def individual(game: Game) -> np.ndarray:
    """Return v({i}) − v(empty) for every client i, from n coalitions."""
    check_clients(game.n_clients, MOST_CLIENTS, "individual")
    return gains(game, np.eye(game.n_clients, dtype=bool))


def leave_one_out(game: Game) -> np.ndarray:
    """Return v(N) − v(N without i) for every client i, from n + 1 coalitions."""
    n = game.n_clients
    check_clients(n, MOST_CLIENTS, "leave-one-out")
    utilities = game(~np.eye(n + 1, n, dtype=bool))  # The last row is the grand coalition.
    return utilities[-1] - utilities[:-1]
