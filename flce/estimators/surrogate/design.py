"""Which coalitions to evaluate next, to learn most about the Shapley values."""

import numpy as np

from flce.estimators.surrogate.posterior import Posterior
from flce.estimators.surrogate.quadrature import MANY_CLIENTS, coarse_rule
from flce.estimators.surrogate.strata import new_coalitions, random_coalitions, size_weights
from flce.estimators.surrogate.threads import on_one_thread

MOST_CHOSEN = 1024
"""A larger batch is drawn at random, by size."""
_CANDIDATES = 800


@on_one_thread()
def next_batch(posterior: Posterior, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` coalitions not yet evaluated."""
    known = posterior.coalitions
    n = known.shape[1]
    if count > MOST_CHOSEN or n > MANY_CLIENTS:
        return new_coalitions(known, count, _neyman_weights(posterior, rng), rng)
    candidates = new_coalitions(known, _CANDIDATES + 2 * count, size_weights(n), rng)
    return candidates[most_informative(*posterior.covariances(coarse_rule(n, rng), candidates), count)]


def most_informative(with_values: np.ndarray, among: np.ndarray, count: int) -> list[int]:
    """Pick, one after another, the candidate that takes most off the values' summed variance.

    Candidate c takes off ‖cov(φ, c)‖² / var(c). Both are then conditioned on c by one step of a Cholesky
    factorisation, which needs no utility: so a whole batch is chosen before any of it is evaluated.
    """
    with_values, variance = with_values.copy(), among.diagonal().copy()
    least = 1e-9 * variance
    factor = np.zeros((count, len(among)))
    chosen: list[int] = []
    for step in range(count):
        variance = np.maximum(variance, least)
        reduction = np.einsum("ij,ij->j", with_values, with_values) / variance
        reduction[chosen] = -1
        chosen.append(best := int(reduction.argmax()))
        deviation = np.sqrt(variance[best])
        factor[step] = (among[best] - factor[:step, best] @ factor[:step]) / deviation
        with_values -= np.outer(with_values[:, best] / deviation, factor[step])
        variance -= factor[step] ** 2
    return chosen


def _neyman_weights(posterior: Posterior, rng: np.random.Generator) -> np.ndarray:
    """Size k adds σₖ² / (k (n − k) mₖ) to the variance, which is least for counts mₖ ∝ σₖ / √(k (n − k))."""
    n = posterior.coalitions.shape[1]
    sizes = np.arange(1, n)
    _, deviation = posterior.predict(random_coalitions(n, np.repeat(sizes, 2048 // n), rng))
    return np.pad(np.sqrt((deviation.reshape(n - 1, -1) ** 2).mean(axis=1) / (sizes * (n - sizes))), 1)
