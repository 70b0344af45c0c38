"""Shapley values with every client tried equally often in every position.

After van Campen et al. (2018), as Chen et al. describe it in section 5.1.1.
"""

from functools import partial

import numpy as np

from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.sampling.blocks import Truncation, random_orders, spend
from flce.estimators.sampling.intervals import exact, stratified_mean, summarise
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import affords_all, check_budget
from flce.estimators.traits import SHAPLEY_ESTIMATE, method
from flce.games.metered import MeteredGame


@method("structured-shapley", description=SHAPLEY_ESTIMATE, scheme="shapley", linear=True)
def structured_shapley(
    game: Game, budget: int, rng: np.random.Generator, *, truncation: Truncation = 0.0
) -> Estimate:
    """Return the mean over positions of each client's marginal utility when swapped into that position.

    A block has one random order per position, and an order costs at most n + 1 coalitions for all clients.
    Below n(n + 1) + 1, neighbouring positions share an order, the later ones first.
    """
    n = game.n_clients
    check_budget(n, budget, n + 2, "structured-shapley")
    if affords_all(n, budget):
        return exact(shapley(game))
    metered, clients = MeteredGame(game, budget), np.arange(n)
    edges = position_strata(n, min(n, (budget - 1) // (n + 1)))
    metered(np.ones((1, n), dtype=bool))
    draw = partial(predecessors, edges=edges, clients=clients, rng=rng)
    marginals = partial(swapped_marginals, metered, clients=clients, truncation=truncation)

    def coalitions(before: np.ndarray) -> np.ndarray:
        return np.stack([before, before | np.eye(n, dtype=bool)], axis=1)

    # Positions differ in cost, so among strata of several the budget's cut-off would favour the cheap ones.
    merged = len(edges) - 1 < n
    samples = marginals(draw(1)) if merged else spend(metered, budget, draw, coalitions, marginals)
    return summarise(*stratified_mean(samples, np.diff(edges) / n), permutations=samples.size // n)


def position_strata(n_clients: int, n_strata: int) -> np.ndarray:
    """Return the edges of runs of positions. They widen geometrically, as marginal utilities shrink."""
    extra = np.geomspace(1, n_clients - n_strata + 1, n_strata + 1) - 1
    return np.arange(n_strata + 1) + np.floor(extra + 1e-6).astype(int)


def predecessors(count: int, edges: np.ndarray, clients: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw the coalitions (count, strata, len(clients), n) that each of `clients` joins.

    Each stratum has a random order and a position. A client trades places with the one in that position.
    """
    shape = (count, len(edges) - 1)
    places = random_orders(shape, int(edges[-1]), rng)
    position = rng.integers(edges[:-1], edges[1:], size=shape)[..., None]
    was_ahead = (places[..., clients] < position)[..., None]
    before = (places < position)[..., None, :] | (was_ahead & (places == position)[..., None, :])
    before[..., np.arange(len(clients)), clients] = False
    return before


def swapped_marginals(game: Game, before: np.ndarray, clients: np.ndarray, truncation: float) -> np.ndarray:
    """Return v(S + i) − v(S) for the coalitions S in `before` (..., len(clients), n) and i in `clients`."""
    n = game.n_clients
    after = before.copy()
    after[..., np.arange(len(clients)), clients] = True
    shape, before, after = before.shape[:-1], before.reshape(-1, n), after.reshape(-1, n)
    if not truncation:
        without, within = game(np.vstack([before, after])).reshape(2, *shape)
        return within - without
    without = game(before)
    going = (np.abs(game(np.ones((1, n), dtype=bool)) - without) >= truncation) | ~before.any(axis=1)
    marginals = np.zeros(len(before))
    marginals[going] = game(after[going]) - without[going]
    return marginals.reshape(shape)
