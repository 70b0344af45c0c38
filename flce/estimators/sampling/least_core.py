"""The least core over a sample of its constraints (Yan and Procaccia, 2021)."""

import math

import numpy as np

from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.least_core import MOST_CORE_CLIENTS, solve_least_core
from flce.estimators.sampling.blocks import random_orders
from flce.estimators.subsets import affords_all, all_of_size, check_budget, check_clients, gains
from flce.estimators.traits import CORE_ESTIMATE, method
from flce.games.metered import coalition_keys


@method("mc-least-core", description=CORE_ESTIMATE, scheme="least-core")
def mc_least_core(game: Game, budget: int, rng: np.random.Generator) -> Estimate:
    """Return the least core over `budget` coalitions, whose deficit is at most the true one.

    The grand coalition and all singletons are always there, and keep the program bounded. The other sizes
    share the rest equally: uniform draws would almost never be very small or very large, as the coalitions
    that bind usually are.
    """
    n = game.n_clients
    check_clients(n, MOST_CORE_CLIENTS, "mc-least-core", instead="tmc-shapley")
    check_budget(n, budget, n + 1, "mc-least-core")
    parts = [np.ones((1, n), dtype=bool), np.eye(n, dtype=bool)]
    left = budget - n - 1
    sizes = sorted(range(2, n), key=lambda size: math.comb(n, size))  # A small size's surplus is passed on.
    for done, size in enumerate(sizes):
        parts.append(_distinct_coalitions(n, size, -(-left // (len(sizes) - done)), rng))
        left -= len(parts[-1])
    coalitions = np.vstack(parts)
    gain = gains(game, coalitions)
    values, deficit = solve_least_core(coalitions, gain, gain[0])
    return Estimate(values, diagnostics={"deficit": deficit, "exact": affords_all(n, budget)})


def _distinct_coalitions(n_clients: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` different coalitions of `size` clients uniformly, or all if there are fewer."""
    if math.comb(n_clients, size) <= 2 * count:  # Too few to find by chance.
        return rng.permutation(all_of_size(n_clients, size))[:count]
    found: dict[bytes, np.ndarray] = {}
    while len(found) < count:
        drawn = random_orders((count - len(found),), n_clients, rng) < size
        found.update(zip(coalition_keys(drawn), drawn, strict=True))
    return np.array(list(found.values()), dtype=bool).reshape(count, n_clients)
