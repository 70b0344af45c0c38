"""The Shapley value of a function that is cheap to evaluate, as a weighted sum over coalitions.

φ = v(N) / n + Σₖ βₖ / (n − 1) for k = 1..n − 1, where βₖ are the least-squares slopes of v on membership
among coalitions of size k. Small strata are summed in full. The others are pooled into bands of similar
size and sampled: the regression cancels the additive part of v, which is most of its variation.
"""

from dataclasses import dataclass

import numpy as np

from flce.estimators.surrogate.strata import (
    allocate,
    balanced_coalitions,
    random_coalitions,
    stratum_sizes,
    whole_stratum,
)

MANY_CLIENTS = 500
"""A rule's time and memory grow as n² and more, so beyond this it takes fewer coalitions for each client."""


@dataclass(frozen=True, eq=False)
class Band:
    """Adds `weights @ v(coalitions)` to the Shapley value."""

    coalitions: np.ndarray
    """(nodes, clients)."""
    weights: np.ndarray
    """(clients, nodes)."""
    n_sampled_sizes: int = 0
    """0 where there is no sampling error to report."""

    def variance(self, utilities: np.ndarray) -> np.ndarray:
        """Return the sampling variance (clients,) of this band's term."""
        if not self.n_sampled_sizes:
            return np.zeros(len(self.weights))
        n = len(self.weights)
        slopes = self.weights @ utilities * (n - 1) / self.n_sampled_sizes
        residuals = _centred(utilities - self.coalitions @ slopes, self.coalitions.sum(axis=1))
        return self.weights**2 @ residuals**2 / (1 - n / len(utilities)) ** 2


def shapley_weights(coalitions: np.ndarray) -> np.ndarray:
    """Return the coefficients (clients, rows) of non-empty coalitions' utilities in the Shapley value."""
    n, sizes = coalitions.shape[1], coalitions.sum(axis=1)
    return np.where(coalitions.T, 1 / sizes, -1 / np.maximum(n - sizes, 1)) / stratum_sizes(n)[sizes]


def bands(n: int, nodes: int, rng: np.random.Generator) -> list[Band]:
    """Cover the sizes 1..n by at most `nodes` coalitions a band: one for each doubling of k / (n − k)."""
    totals = stratum_sizes(n)
    whole = [whole_stratum(n, size) for size in range(1, n + 1) if totals[size] <= nodes]
    result = [Band(members, shapley_weights(members)) for members in whole]
    large = np.flatnonzero(totals > nodes)
    octaves = np.floor(np.log2(large / (n - large)))
    for sizes in (large[octaves == octave] for octave in np.unique(octaves)):
        # Membership varies as k (n − k), so these counts give each size's slopes the same weight.
        drawn = np.repeat(sizes, allocate(nodes, 1 / (sizes * (n - sizes)), totals[sizes]))
        # With few nodes for each client, independent draws would leave some clients out of every pair.
        members = (balanced_coalitions if n > MANY_CLIENTS else random_coalitions)(n, drawn, rng)
        design = _centred(members.astype(float), drawn)
        # Slopes are known only up to a constant; adding 1 to the Gram matrix picks those that sum to 0.
        slopes = np.linalg.inv(design.T @ design + 1) @ design.T
        result.append(Band(members, slopes * len(sizes) / (n - 1), len(sizes)))
    return result


def fine_rule(n: int, rng: np.random.Generator) -> list[Band]:
    """Return the bands that give the Shapley values themselves."""
    return bands(n, max(4096, (4 if n > MANY_CLIENTS else 20) * n), rng)


def coarse_rule(n: int, rng: np.random.Generator) -> Band:
    """Join small bands into one rule, which is close enough for variances and for choosing coalitions."""
    parts = bands(n, max(256, (2 if n > MANY_CLIENTS else 8) * n), rng)
    return Band(np.vstack([b.coalitions for b in parts]), np.hstack([b.weights for b in parts]))


def _centred(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    for size in np.unique(sizes):
        values[sizes == size] -= values[sizes == size].mean(axis=0)
    return values
