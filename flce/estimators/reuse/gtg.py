"""Guided truncation gradient Shapley (Liu et al., 2022)."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat

from flce.core.game import empty_and_grand
from flce.estimators.estimate import Estimate
from flce.estimators.reuse.combine import Combine, RoundDecay
from flce.estimators.reuse.per_round import PER_ROUND, value_rounds
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.blocks import MOST_VISITS, Truncation, random_orders
from flce.estimators.sampling.intervals import stratified_mean, summarise
from flce.estimators.sampling.permutations import marginals, prefixes
from flce.estimators.traits import method
from flce.games.metered import MeteredGame

Permutations = Annotated[int, Field(ge=2, le=100_000)]
WINDOW = 10
"""So many of the latest running means must agree."""


@method("gtg-shapley", description=f"an estimate of {PER_ROUND}", linear=True)
def gtg_shapley(
    rounds: Rounds,
    budget: int | None,
    rng: np.random.Generator,
    *,
    round_truncation: NonNegativeFloat = 0.01,
    truncation: Truncation = 0.001,
    tolerance: NonNegativeFloat = 0.05,
    min_permutations: Permutations = 30,
    max_permutations: Permutations = 1_000,
    combine: Combine = "sum",
    decay: RoundDecay = 0.95,
) -> Estimate:
    """Return multi-round's values from fewer scorings, at the price of a bias.

    A round whose score moves by at most `round_truncation` is skipped; 0 skips none. In the others, clients
    lead random orders in turn, and an order ends within `truncation` of the round's final score. Sampling
    stops once the running means have settled within `tolerance`, or at `max_permutations` or the budget.
    The bias can dwarf the sampling error, so there are intervals only if both truncations are 0.
    """
    counts = Counter(valued_rounds=0, skipped_rounds=0, unsettled_rounds=0, permutations=0)

    def value(game: MeteredGame, allowed: int) -> Estimate:
        n = game.n_clients
        before, after = game(empty_and_grand(n))
        # An accuracy that moves by exactly the threshold, as on 100 test rows, must not hang on rounding.
        if round_truncation and abs(after - before) <= round_truncation * (1 + 1e-9):
            counts["skipped_rounds"] += 1
            return Estimate(np.zeros(n))
        samples, turns, wanted = np.empty((0, n)), rng.permutation(n), min_permutations
        while wanted:
            whole_turns = -(-wanted // n) * n
            count = min(whole_turns, max_permutations - len(samples), MOST_VISITS * allowed // n + wanted)
            orders = _affordable(game, allowed, _led_by(turns[(len(samples) + np.arange(count)) % n], n, rng))
            if len(orders):
                samples = np.concatenate([samples, marginals(game, orders, truncation)])
            settled = len(samples) >= min_permutations and _settled(samples, tolerance)
            wanted = 0 if settled or not len(orders) else max(WINDOW, min_permutations - len(samples))
        counts.update(valued_rounds=1, unsettled_rounds=int(not settled), permutations=len(samples))
        return _mean(samples) if n > 1 else Estimate(samples[0])

    estimate = value_rounds(rounds, value, combine, decay)
    if not counts["valued_rounds"]:
        logging.getLogger("flce").warning(
            "No round moved the score by more than %g, so gtg-shapley skipped them all. "
            "Lower it with --method-option round-truncation=VALUE, or use multi-round.",
            round_truncation,
        )
    intervals = None if round_truncation or truncation else estimate.intervals
    return replace(estimate, intervals=intervals, diagnostics={**estimate.diagnostics, **counts})


def _led_by(leaders: np.ndarray, n_clients: int, rng: np.random.Generator) -> np.ndarray:
    """Draw an order (leaders, n_clients) for each leader, in which the others follow at random."""
    places = random_orders((len(leaders),), n_clients, rng)
    places[np.arange(len(leaders)), leaders] = -1
    return places.argsort(axis=1)


def _affordable(game: MeteredGame, budget: int, orders: np.ndarray) -> np.ndarray:
    """Return the first orders that fit in the budget even if none is truncated."""
    cost = game.is_new(prefixes(orders).reshape(-1, game.n_clients)).reshape(orders.shape).sum(axis=1)
    return orders[cost.cumsum() <= budget - game.evaluations]


def _settled(samples: np.ndarray, tolerance: float) -> bool:
    # The original divides each client's movement by its own value, so one near zero never settles.
    means = (samples.cumsum(axis=0) / np.arange(1, len(samples) + 1)[:, None])[-WINDOW:]
    return bool(np.abs(means - means[-1]).sum(axis=1).max() <= tolerance * np.abs(means[-1]).sum())


def _mean(samples: np.ndarray) -> Estimate:
    """Average whole turns, in which every client leads once, if there are two; else all the orders."""
    n = samples.shape[1]
    strata = n if len(samples) >= 2 * n else 1
    blocks = samples[: len(samples) // strata * strata].reshape(-1, strata, n)
    return summarise(*stratified_mean(blocks, np.full(strata, 1 / strata)))
