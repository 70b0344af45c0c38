"""Schemes that need at most one coalition per client (Chen et al., sections 4.1 and 4.2)."""

import numpy as np

from flce.core.game import MOST_CLIENTS, Game
from flce.estimators.subsets import check_clients, gains
from flce.estimators.traits import method


@method(
    "random",
    description="drawn at random. This is a baseline for experiments, and no basis for a payment",
    linear=True,
)
def random_shares(game: Game, rng: np.random.Generator) -> np.ndarray:
    """Split v(N) − v(empty) uniformly at random, from one coalition: the baseline that others must beat."""
    n = game.n_clients
    return rng.dirichlet(np.ones(n)) * gains(game, np.ones((1, n), dtype=bool))


@method("individual", description="what a client’s data gains on its own", linear=True)
def individual(game: Game) -> np.ndarray:
    """Return v({i}) − v(empty) for every client i, from n coalitions."""
    check_clients(game.n_clients, MOST_CLIENTS, "individual")
    return gains(game, np.eye(game.n_clients, dtype=bool))


@method(
    "leave-one-out", description="what the score would lose if that client alone were left out", linear=True
)
def leave_one_out(game: Game) -> np.ndarray:
    """Return v(N) − v(N without i) for every client i, from n + 1 coalitions."""
    n = game.n_clients
    check_clients(n, MOST_CLIENTS, "leave-one-out")
    utilities = game(~np.eye(n + 1, n, dtype=bool))  # The last row is the grand coalition.
    return utilities[-1] - utilities[:-1]
