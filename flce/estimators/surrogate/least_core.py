"""The least core, from the coalitions that a learnt model of the utility expects to bind."""

import numpy as np

from flce.core.game import Game
from flce.estimators.estimate import Estimate
from flce.estimators.least_core import MOST_CORE_CLIENTS, least_core, solve_least_core
from flce.estimators.subsets import affords_all, check_budget, check_clients
from flce.estimators.surrogate.explorer import Explorer, even_stages
from flce.estimators.surrogate.strata import new_coalitions, size_weights, without
from flce.estimators.surrogate.threads import on_one_thread
from flce.estimators.traits import CORE_ESTIMATE, method

MOST_SURROGATE_CORE_CLIENTS = 150
"""It solves ten dense linear programs."""
_POOL = 3072
_SEARCHES = 3


@method("surrogate-least-core", description=CORE_ESTIMATE, scheme="least-core", reads_profiles=True)
def surrogate_least_core(game: Game, budget: int, rng: np.random.Generator) -> Estimate:
    """Return the least core of the game that has the evaluated utilities, and predictions elsewhere.

    Each batch holds the coalitions that are likeliest to exceed the deficit of the solution so far. The
    reported deficit is the largest excess among those evaluated, so the true one is at least that.
    """
    n = game.n_clients
    if affords_all(n, budget):
        estimate = least_core(game)
        return Estimate(estimate.values, diagnostics={**estimate.diagnostics, "exact": True})
    instead = "mc-least-core" if n <= MOST_CORE_CLIENTS else "structured-shapley"
    check_clients(n, MOST_SURROGATE_CORE_CLIENTS, "surrogate-least-core", instead)
    check_budget(n, budget, 2 * n, "surrogate-least-core")
    first, *stages = even_stages(n, budget, game.most_batches)
    explorer = Explorer(game, first, rng)
    for stage in stages:
        count = stage - len(explorer.gain)
        explorer.evaluate(_solve(explorer, _POOL + 2 * count, rng)[2][:count])
    values, predicted, _ = _solve(explorer, _POOL, rng)
    deficit = float(_excess(explorer.coalitions, explorer.gain, values).max())
    diagnostics = {"deficit": deficit, "predicted_deficit": predicted, "exact": False}
    return Estimate(values, diagnostics=diagnostics | explorer.check_fit())


@on_one_thread()
def _solve(
    explorer: Explorer, pool_size: int, rng: np.random.Generator
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the model's least core and deficit, and coalitions not yet evaluated, likeliest to bind first.

    The constraints are the evaluated coalitions and a random pool, whose predictions are raised by one
    deviation to be safe. Chance seldom finds those that bind among many clients, so the pool grows by the
    neighbours of the coalitions with the largest excess.
    """
    n, known = explorer.n_clients, len(explorer.gain)
    coalitions, gain, deviation = explorer.coalitions, explorer.gain, np.zeros(known)
    added = new_coalitions(coalitions, pool_size, size_weights(n), rng)
    for search in range(1 + _SEARCHES):
        if len(added):
            mean, spread = explorer.predict(added)
            coalitions = np.vstack([coalitions, added])
            gain, deviation = np.append(gain, mean), np.append(deviation, spread)
        if search in (0, _SEARCHES):  # The programs cost more than the predictions.
            values, deficit = solve_least_core(coalitions, gain + deviation, explorer.total)
        excess = _excess(coalitions, gain, values)
        leaders = coalitions[np.argsort(-excess - deviation)[: max(64, 2 * n)]]
        added = without(_neighbours(leaders, _POOL // 3, rng), coalitions)
    shortfall = (deficit - excess[known:]) / np.maximum(deviation[known:], 1e-9 * explorer.unit)
    return values, deficit, coalitions[known:][np.argsort(shortfall, kind="stable")]


def _excess(coalitions: np.ndarray, gain: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The grand coalition is no constraint, and gets −∞."""
    return np.where(coalitions.all(axis=1), -np.inf, gain - coalitions @ values)


def _neighbours(coalitions: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return up to `count` non-empty coalitions that differ from one of these by one client."""
    rows, clients = np.divmod(rng.permutation(coalitions.size)[:count], coalitions.shape[1])
    changed = coalitions[rows]
    changed[np.arange(len(rows)), clients] ^= True
    return changed[changed.any(axis=1)]
