"""Shapley values from orders whose first places are enumerated (Liu et al., 2022; Chen et al., 5.1.2)."""

import itertools
import math
from typing import Annotated

import numpy as np
from pydantic import Field

from flce.core.errors import InputError
from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.sampling.blocks import Truncation, random_orders
from flce.estimators.sampling.intervals import exact, stratified_mean, summarise
from flce.estimators.sampling.permutations import marginals, mean_over_orders, most_prefixes
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import affords_all, check_budget, largest_budget
from flce.estimators.traits import SHAPLEY_ESTIMATE, method
from flce.games.metered import MeteredGame


@method("guided-shapley", description=SHAPLEY_ESTIMATE, scheme="shapley", linear=True)
def guided_shapley(
    game: Game,
    budget: int,
    rng: np.random.Generator,
    *,
    prefix: Annotated[int, Field(ge=1)] = 1,
    truncation: Truncation = 0.0,
) -> Estimate:
    """Return each client's mean marginal utility over blocks of n! / (n − prefix)! orders.

    In a block, every sequence of `prefix` clients leads once and the rest follow at random. So the first
    marginal utilities, which are the largest, have no sampling error. With a prefix of 1 and a budget below
    one block, as many different clients lead as fit.
    """
    n = game.n_clients
    check_budget(n, budget, n if prefix == 1 else 0, "guided-shapley")
    if affords_all(n, budget):
        return exact(shapley(game))
    n_heads = math.perm(n, min(prefix, n))
    if prefix > 1:
        if n_heads > largest_budget(n) or most_prefixes(n, n_heads) > largest_budget(n):
            raise InputError(
                f"guided-shapley with a prefix of {prefix} has too many orders of {n:,} clients to "
                "enumerate. Use a shorter prefix."
            )
        check_budget(n, budget, most_prefixes(n, n_heads), f"guided-shapley with a prefix of {prefix}")
    elif budget < most_prefixes(n, n):
        leaders = rng.choice(n, size=((budget - 1) // (n - 1), 1), replace=False)
        samples = marginals(MeteredGame(game, budget), _complete(leaders, 1, n, rng)[0], truncation)
        return summarise(*stratified_mean(samples[:, None], np.ones(1)), permutations=len(samples))
    heads = np.array(list(itertools.permutations(range(n), prefix)))
    return mean_over_orders(game, budget, lambda count: _complete(heads, count, n, rng), truncation)


def _complete(heads: np.ndarray, count: int, n_clients: int, rng: np.random.Generator) -> np.ndarray:
    """Draw orders (count, heads, n_clients) that start with each row of `heads`."""
    places = random_orders((count, len(heads)), n_clients, rng)
    places[:, np.arange(len(heads))[:, None], heads] = np.arange(-heads.shape[1], 0)
    return places.argsort(axis=-1)
