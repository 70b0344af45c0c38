"""Shapley values of equal shards of the clients' rows, after Lee et al.'s values of single rows (2025).

Here is the sampler. `flce/sources/shards.py` cuts the shards, and `flce/valuing/shards.py` adds them up.
"""

import math
from dataclasses import replace

import numpy as np
from pydantic import PositiveInt
from scipy.special import stdtrit

from flce.core.errors import InputError
from flce.core.game import Game
from flce.core.valuation import ROUNDING
from flce.estimators.estimate import Estimate
from flce.estimators.sampling.intervals import exact, summarise
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import affords_all, all_of_size, check_budget, gains
from flce.estimators.traits import among_shards, method

MOST_SHARDS = 500
LEAST_PER_SHARD = 4
"""The least budget, in coalitions per shard: alone, left out, and enough others to fit and to check a fit."""
USUAL_PER_SHARD = (10, 40)
"""The default budget is kept between so many coalitions per shard."""


@among_shards
@method(
    "shard-shapley",
    description="what a client’s rows add to the score when everyone’s rows are cut into shards of one size, "
    "by the Shapley values of the shards. It does not matter among how many names the rows are divided",
    scheme="shapley",
    linear=True,
)
def shard_shapley(
    game: Game,
    budget: int,
    rng: np.random.Generator,
    *,
    shard_rows: PositiveInt | None = None,
    keep_repeats: bool = False,
) -> Estimate:
    """Return the Shapley values of a game among shards, from one batch. The options say how they were cut."""
    n = game.n_clients
    if affords_all(n, budget):
        return exact(shapley(game))
    if n > MOST_SHARDS:
        raise InputError(
            f"shard-shapley takes at most {MOST_SHARDS} shards, not {n:,}. Raise --method-option shard_rows."
        )
    check_budget(n, budget, LEAST_PER_SHARD * n, "shard-shapley")
    coalitions = _sample(n, budget, rng)
    gain = gains(game, coalitions)
    weights, margins = fit_sums(coalitions, gain, np.eye(n))
    return replace(summarise(weights @ gain, margins), linear_map=(coalitions, weights))


def fit_sums(coalitions: np.ndarray, gain: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that turn non-empty coalitions' gains into `sums` @ Shapley values, and 95% margins.

    Among coalitions of one size, let βᵢ be the slope of the utility on i's membership. Then
    φᵢ = v(N)/n + the mean of βᵢ over the sizes 1 … n − 1 (Charnes et al., 1988). Neighbouring sizes share a
    regression. The margins are the jackknife's, and a size that was evaluated in full adds nothing to them.
    """
    n, sizes = coalitions.shape[1], coalitions.sum(axis=1)
    counts = np.bincount(sizes, minlength=n + 1)
    weights, variance = np.outer(sums.sum(axis=1) / n, sizes == n), np.zeros(len(sums))
    unseen = np.array([1 - count / math.comb(n, k) for k, count in enumerate(counts.tolist())])
    for band in _bands(n, len(coalitions)):
        rows = np.flatnonzero(np.isin(sizes, band))
        size = sizes[rows]
        table = np.column_stack([coalitions[rows], gain[rows]])
        for k in band:
            table[size == k] -= table[size == k].mean(axis=0)
        members, gained = table[:, :-1], table[:, -1]
        weighted = members.T / (counts[size] * size * (n - size))
        slopes = np.linalg.pinv(weighted @ members, rcond=1e-10, hermitian=True) @ weighted
        weights[:, rows] = sums @ slopes * len(band) / (n - 1)
        leverage = np.einsum("ij,ji->i", members, slopes) + 1 / counts[size]
        left_out = (gained - members @ (slopes @ gained)) / np.maximum(1 - leverage, 0.1)
        variance += weights[:, rows] ** 2 @ (unseen[size] * left_out**2)
    margins = stdtrit(max(len(coalitions) // 4 - n, 2), 0.975) * np.sqrt(variance)
    return weights, np.maximum(margins, ROUNDING * np.abs(gain).max())


def _bands(n: int, budget: int) -> list[range]:
    """Return the runs of sizes that share a regression. They widen, since marginal utilities shrink."""
    edges = [2, *(edge for edge in (3, 5, 9, 17, 33) if 2 * edge < n + 2), n - 1]
    while len(edges) > 2 and (budget - 2 * n - 1) // (len(edges) - 1) < 4 * n:
        del edges[1]
    return [range(1, 2), *map(range, edges[:-1], edges[1:]), range(n - 1, n)]


def _sample(n: int, budget: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `budget` distinct coalitions: all of the sizes 1, n − 1 and n, and as many in each other band."""
    middle = _bands(n, budget)[1:-1]
    shares: dict[int, float] = {}
    for band in middle:
        kernel = {size: 1 / (size * (n - size)) for size in band}
        shares |= {size: weight / sum(kernel.values()) for size, weight in kernel.items()}
    counts, left = {1: n, n - 1: n, n: 1}, budget - 2 * n - 1
    # Sizes that are soonest exhausted come first, and pass on what they cannot use. A slope takes two.
    for size in sorted(shares, key=lambda size: math.log(math.comb(n, size)) - math.log(shares[size])):
        spare = left - 2 * len(shares)
        counts[size] = min(math.comb(n, size), 2 + round(spare * shares[size] / sum(shares.values())))
        left -= counts[size]
        del shares[size]
    return np.vstack([_of_size(n, size, count, rng) for size, count in sorted(counts.items())])


def _of_size(n: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw distinct coalitions of one size, each as likely as any other."""
    if math.comb(n, size) <= 2 * count:
        return rng.permutation(all_of_size(n, size))[:count]
    drawn: dict[bytes, np.ndarray] = {}
    while len(drawn) < count:
        coalition = rng.permutation(n).argsort() < size
        drawn[coalition.tobytes()] = coalition
    return np.array(list(drawn.values()), dtype=bool).reshape(count, n)
