"""Coalitions by size."""

import math

import numpy as np

from flce.estimators.subsets import all_of_size
from flce.games.metered import coalition_keys


def stratum_sizes(n: int) -> np.ndarray:
    """Return C(n, k) for k = 0..n, as floats."""
    return np.array([float(math.comb(n, k)) for k in range(n + 1)])


def whole_stratum(n: int, size: int) -> np.ndarray:
    """Return every coalition of one size. Large ones are quicker to list by who is missing."""
    return ~all_of_size(n, n - size) if 2 * size > n else all_of_size(n, size)


def random_coalitions(n: int, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one coalition of each given size, independently."""
    return rng.permuted(np.arange(n) < sizes[:, None], axis=1)


def balanced_coalitions(n: int, sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one coalition of each given size, so that every client is in, and out, about equally often."""
    coalitions, waiting = np.zeros((len(sizes), n), dtype=bool), np.arange(0)
    for row, size in zip(coalitions, np.minimum(sizes, n - sizes), strict=True):
        if len(waiting) < size:
            waiting = rng.permutation(n)
        row[waiting[:size]], waiting = True, waiting[size:]
    return coalitions ^ (2 * sizes > n)[:, None]


def without(coalitions: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Drop the rows that repeat an earlier one or are among `known`."""
    first: dict[bytes, int] = {}
    for row, key in enumerate(coalition_keys(np.vstack([known, coalitions]))):
        first.setdefault(key, row - len(known))
    return coalitions[[row for row in first.values() if row >= 0]]


def allocate(count: int, weights: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Split a count in proportion to weights, passing on to the others what a stratum has no room for."""
    shares = np.zeros(len(weights))
    unfilled = room > 0
    while unfilled.any():
        shares[unfilled] = (count - shares[~unfilled].sum()) * weights[unfilled] / weights[unfilled].sum()
        if not (full := unfilled & (shares >= room)).any():
            break
        shares[full], unfilled = room[full], unfilled & ~full
    return np.diff(np.floor(np.cumsum(shares) + 0.5), prepend=0).astype(int)


def unseen_counts(known: np.ndarray) -> np.ndarray:
    """Return how many proper coalitions of each size 0..n are not among the known."""
    n = known.shape[1]
    counts = stratum_sizes(n) - np.bincount(known.sum(axis=1), minlength=n + 1)
    counts[[0, n]] = 0
    return counts


def size_weights(n: int) -> np.ndarray:
    """Weigh sizes 0..n by 1 / (k √(n − k)): both ends count most, and small coalitions vary most."""
    sizes = np.arange(n + 1)
    return 1 / (np.maximum(sizes, 1) * np.sqrt(np.maximum(n - sizes, 1)))


def new_coalitions(
    known: np.ndarray, count: int, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw up to `count` distinct proper coalitions beside the known, size k in proportion to weights[k]."""
    n, known_sizes = known.shape[1], known.sum(axis=1)
    totals, room = stratum_sizes(n), unseen_counts(known)
    parts = [known[:0]]
    for size, wanted in enumerate(allocate(count, weights, room)):
        taken, found = known[known_sizes == size], known[:0]
        while len(found) < min(wanted, room[size]):
            if totals[size] <= 4 * (wanted + len(taken)):
                drawn = rng.permutation(whole_stratum(n, size))
            else:
                drawn = random_coalitions(n, np.full(2 * wanted, size), rng)
            found = without(np.vstack([found, drawn]), taken)
        parts.append(found[:wanted])
    return rng.permutation(np.vstack(parts))
