"""The exact Shapley and Banzhaf values: weighted means of a client's marginal utilities."""

import math

import numpy as np

from flce.core.game import Game
from flce.estimators.subsets import all_coalitions
from flce.estimators.traits import SHAPLEY, method


@method(
    "shapley", description=f"the Shapley value: {SHAPLEY}", scheme="shapley", enumerates=True, linear=True
)
def shapley(game: Game) -> np.ndarray:
    """Return each client's mean marginal utility over all orders of arrival, from 2ⁿ − 1 coalitions."""
    return shapley_of_table(game(all_coalitions(game.n_clients)))


@method(
    "banzhaf",
    description="the Banzhaf value: what a client adds to the score, on average over all groups of the "
    "others",
    scheme="banzhaf",
    enumerates=True,
    linear=True,
)
def banzhaf(game: Game) -> np.ndarray:
    """Return each client's mean marginal utility over all coalitions of the others, from 2ⁿ − 1 of them."""
    n = game.n_clients
    return semivalue(game(all_coalitions(n)), np.full(n, 0.5 ** (n - 1)))


def shapley_of_table(utilities: np.ndarray) -> np.ndarray:
    """Map utilities (..., 2ⁿ), in the order of `all_coalitions`, to Shapley values (..., n).

    φᵢ = Σ over S without i of (v(S + i) − v(S)) / (n · C(n − 1, |S|))  (Chen et al., equation 3).
    """
    n = utilities.shape[-1].bit_length() - 1
    return semivalue(utilities, np.array([1 / (n * math.comb(n - 1, size)) for size in range(n)]))


def semivalue(utilities: np.ndarray, weight_by_size: np.ndarray) -> np.ndarray:
    """Return Σ over S without i of weight[|S|] · (v(S + i) − v(S)), in n · 2ⁿ steps per table."""
    n, batch = len(weight_by_size), utilities.shape[:-1]
    # Dropping any one bit from the masks leaves 0 .. 2ⁿ⁻¹ − 1 in order, so all clients share these weights.
    weights = weight_by_size[np.bitwise_count(np.arange(2 ** (n - 1)))]
    values = np.empty((*batch, n))
    for i in range(n):
        pairs = utilities.reshape(*batch, 2 ** (n - 1 - i), 2, 2**i)
        marginals = pairs[..., 1, :] - pairs[..., 0, :]
        values[..., i] = marginals.reshape(*batch, len(weights)) @ weights
    return values
