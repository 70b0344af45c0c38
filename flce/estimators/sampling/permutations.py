"""Shapley values from random orders of arrival (Ghorbani and Zou, 2019)."""

import math
from collections.abc import Callable

import numpy as np

from flce.core.game import Game, empty_and_grand
from flce.estimators.estimate import Estimate
from flce.estimators.sampling.blocks import Truncation, random_orders, spend
from flce.estimators.sampling.intervals import exact, stratified_mean, summarise
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import affords_all, check_budget
from flce.estimators.traits import SHAPLEY_ESTIMATE, method
from flce.games.metered import MeteredGame


@method("tmc-shapley", description=SHAPLEY_ESTIMATE, scheme="shapley", linear=True)
def tmc_shapley(
    game: Game, budget: int, rng: np.random.Generator, *, truncation: Truncation = 0.0
) -> Estimate:
    """Return each client's mean marginal utility over random orders, of at most n coalitions each.

    With `truncation`, an order ends once its utility is that close to v(N). This buys more orders, but
    biases the estimate wherever later clients would still have moved the utility.
    """
    n = game.n_clients
    check_budget(n, budget, n, "tmc-shapley")
    if affords_all(n, budget):
        return exact(shapley(game))
    return mean_over_orders(game, budget, lambda count: random_orders((count, 1), n, rng), truncation)


def mean_over_orders(
    game: Game, budget: int, draw: Callable[[int], np.ndarray], truncation: float
) -> Estimate:
    """Average over the blocks (count, strata, clients) of orders from `draw` that fit in the budget."""
    metered = MeteredGame(game, budget)
    samples = spend(metered, budget, draw, prefixes, lambda orders: marginals(metered, orders, truncation))
    blocks, strata = samples.shape[:2]
    return summarise(*stratified_mean(samples, np.full(strata, 1 / strata)), permutations=blocks * strata)


def most_prefixes(n_clients: int, n_orders: int) -> int:
    """Return the most distinct coalitions that so many orders can pass through."""
    # C(n, k) ≥ 2ᵏ up to the middle size, so there is no need to compute the huge ones.
    sizes = (min(k, n_clients - k, n_orders.bit_length()) for k in range(1, n_clients + 1))
    return sum(min(n_orders, math.comb(n_clients, k)) for k in sizes)


def prefixes(orders: np.ndarray) -> np.ndarray:
    """Map orders (..., n) to the coalitions (..., n, n) of their first 1, 2, ... n clients."""
    return orders.argsort(axis=-1)[..., None, :] <= np.arange(orders.shape[-1])[:, None]


def marginals(game: Game, orders: np.ndarray, truncation: float) -> np.ndarray:
    """Return what each client (the last axis) adds on arrival in each of the orders (..., n).

    That is one batch or, with truncation, one per position: all orders advance together.
    """
    n = game.n_clients
    coalitions = prefixes(orders).reshape(-1, n, n)
    empty, grand = game(empty_and_grand(n))
    if not truncation:
        utilities = game(coalitions.reshape(-1, n)).reshape(-1, n)
    else:
        utilities = np.empty((len(coalitions), n))
        going = np.arange(len(coalitions))
        for position in range(n):
            utilities[going, position:] = game(coalitions[going, position])[:, None]
            going = going[np.abs(grand - utilities[going, position]) >= truncation]
    by_position = np.diff(utilities, prepend=empty).reshape(orders.shape)
    return np.take_along_axis(by_position, orders.argsort(axis=-1), axis=-1)
