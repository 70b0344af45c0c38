"""The Shapley value of a learnt model of the utility, from coalitions chosen to make it precise."""

import logging
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import PositiveFloat
from scipy.special import stdtrit

from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.sampling.intervals import exact, summarise
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import affords_all, check_budget, check_clients
from flce.estimators.surrogate.design import next_batch
from flce.estimators.surrogate.explorer import Explorer, even_stages
from flce.estimators.surrogate.posterior import Posterior
from flce.estimators.surrogate.quadrature import coarse_rule, fine_rule, shapley_weights
from flce.estimators.surrogate.strata import new_coalitions, size_weights, unseen_counts
from flce.estimators.surrogate.threads import on_one_thread
from flce.estimators.traits import SHAPLEY_ESTIMATE, method

MOST_SURROGATE_CLIENTS = 1_000
"""Beyond about this, the count of coalitions of one size no longer fits in a float."""
USUAL_REACH = 0.15

log = logging.getLogger("flce")


@method("surrogate-shapley", description=SHAPLEY_ESTIMATE, scheme="shapley", reads_profiles=True)
def surrogate_shapley(
    game: Game,
    budget: int,
    rng: np.random.Generator,
    *,
    precision: PositiveFloat | Literal["auto"] | None = None,
) -> Estimate:
    """Return the Shapley values of the game that has the evaluated utilities, and predictions elsewhere.

    They sum to v(N) − v(empty), and are exact once the budget covers every coalition. With `precision`,
    the count of coalitions doubles until no 95% interval reaches further than that from its value. With
    `auto`, it doubles until the mean reach is at most `USUAL_REACH` of the mean absolute value.
    """
    n, stops_early = game.n_clients, precision is not None

    def is_precise(values: np.ndarray, margin: np.ndarray) -> bool:
        if precision == "auto":
            return bool(margin.sum() <= USUAL_REACH * np.abs(values).sum())
        return precision is not None and bool(margin.max() <= precision)

    if not affords_all(n, budget):
        check_clients(n, MOST_SURROGATE_CLIENTS, "surrogate-shapley", instead="structured-shapley")
        check_budget(n, budget, 2 * n, "surrogate-shapley")
    elif not stops_early or 2**n <= 8 * n:
        return exact(shapley(game))
    first, *stages = _doubling_stages(n, budget) if stops_early else even_stages(n, budget, game.most_batches)
    explorer = Explorer(game, first, rng)
    for stage in stages:
        if affords_all(n, stage):
            return exact(shapley(game))
        explorer.evaluate(next_batch(explorer.posterior, stage - len(explorer.gain), rng))
        # Fewer than 8n coalitions say too little about their own error to stop on.
        if stage == budget or (stops_early and stage >= 8 * n):
            values, margin, weights = _value(explorer, rng)
            if is_precise(values, margin):
                break

    diagnostics = explorer.check_fit()
    if stops_early:
        diagnostics["precision_reached"] = reached = is_precise(values, margin)
        if not reached:
            log.warning("The budget ran out at a precision of %.2g. Raise --budget.", margin.max())
    if explorer.is_additive:
        log.info("Every coalition evaluated was additive, which leaves no error to base intervals on.")
        return Estimate(values, None, {"exact": False, "converged": True, **diagnostics})
    estimate = summarise(values, margin, fitted=True, **diagnostics)
    return replace(estimate, linear_map=(explorer.coalitions, weights))


def shapley_of_sample(game: Game, coalitions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the surrogate's values from given coalitions, which hold each client alone and all together."""
    sizes = coalitions.sum(axis=1)
    return _value(Explorer(game, 0, rng, coalitions[(sizes > 1) & (sizes < game.n_clients)]), rng)[0]


def _doubling_stages(n: int, budget: int) -> list[int]:
    stages = [min(2 * n, even_stages(n, budget)[0])]
    while stages[-1] < budget:
        stages.append(min(2 * n if stages[-1] < 2 * n else 2 * stages[-1], budget))
    return stages


@on_one_thread()
def _value(explorer: Explorer, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the Shapley values, their 95% margins, and their weights on the evaluated coalitions' gains."""
    n, known = explorer.n_clients, explorer.coalitions
    values, variance = shapley_weights(known) @ (explorer.gain - explorer.mean(known)), np.zeros(n)
    for band in fine_rule(n, rng):
        mean = explorer.mean(band.coalitions)
        values += band.weights @ mean
        variance += band.variance(mean / explorer.unit)
    if explorer.is_additive:
        return values, np.zeros(n), np.zeros((n, len(known)))
    by_posterior, by_jackknife, pulls = explorer.posterior.shapley_variances(coarse_rule(n, rng))
    weights = shapley_weights(known) + pulls
    weights += (1 / n - weights.sum(axis=1, keepdims=True)) / len(known)  # The fit is about the mean gain.
    variance += np.maximum(by_posterior, by_jackknife)
    variance += _unseen_variance(explorer.posterior, rng)
    # Each value's variance rests mostly on that client's share of the coalitions after the singletons.
    return values, stdtrit(max(len(known) / n - 1, 1), 0.975) * explorer.unit * np.sqrt(variance), weights


def _unseen_variance(posterior: Posterior, rng: np.random.Generator) -> np.ndarray:
    """Return Σ weight² · variance over the coalitions not evaluated, whose own quirks no fit can know."""
    known = posterior.coalitions
    sample = new_coalitions(known, 1024, size_weights(known.shape[1]), rng)
    sizes = sample.sum(axis=1)
    stands_for = unseen_counts(known)[sizes] / np.bincount(sizes)[sizes]
    return shapley_weights(sample) ** 2 @ (stands_for * posterior.predict(sample)[1] ** 2)
