"""Importance-pruned stratified sampling (Wei et al., 2025)."""

import math
from itertools import combinations

import numpy as np

from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.subsets import check_budget
from flce.estimators.traits import method


@method(
    "ipss",
    description="the Shapley value with only the small groups of clients counted, as far as a budget allows",
    linear=True,
    baseline=True,
)
def ipss(game: Game, budget: int, rng: np.random.Generator) -> Estimate:
    """Return the terms of the Shapley value whose two coalitions are among the `budget` smallest.

    Nothing makes up for the other terms, so it is biased unless the utility has levelled off by then.
    """
    n = game.n_clients
    check_budget(n, budget, n, "ipss")
    chosen = _smallest_coalitions(n, budget, rng)
    coalitions = np.zeros((len(chosen), n), dtype=bool)
    for row, members in enumerate(chosen):
        coalitions[row, list(members)] = True
    utility = dict(zip(chosen, game(coalitions), strict=True))
    values = np.zeros(n)
    for members in chosen[1:]:
        weight = 1 / (n * math.comb(n - 1, len(members) - 1))
        for place, client in enumerate(members):
            values[client] += weight * (utility[members] - utility[members[:place] + members[place + 1 :]])
    return Estimate(values, diagnostics={"exact": len(chosen) == 2**n, "largest_size": len(chosen[-1])})


def _smallest_coalitions(n: int, budget: int, rng: np.random.Generator) -> list[tuple[int, ...]]:
    """Return the empty coalition, every size that fits whole, and a uniform sample of the next size."""
    chosen: list[tuple[int, ...]] = [()]
    for size in range(1, n + 1):
        left = budget + 1 - len(chosen)
        if math.comb(n, size) > left:
            sample: set[tuple[int, ...]] = set()
            while len(sample) < left:
                sample.add(tuple(sorted(rng.choice(n, size, replace=False).tolist())))
            return chosen + sorted(sample)
        chosen += combinations(range(n), size)
    return chosen
