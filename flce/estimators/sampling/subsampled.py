"""Shapley values for some clients, and a regression for the rest (Chen et al., section 5.1.3)."""

from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from flce.core.game import Game, Profiles
from flce.estimators.estimate import Estimate
from flce.estimators.sampling.blocks import Truncation
from flce.estimators.sampling.intervals import exact, stratified_mean, summarise
from flce.estimators.sampling.structured import position_strata, predecessors, swapped_marginals
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import affords_all, check_budget, gains
from flce.estimators.traits import SHAPLEY_ESTIMATE, method
from flce.games.metered import MeteredGame

FEWEST_VALUED = 4


@method("subsampled-shapley", description=SHAPLEY_ESTIMATE, scheme="shapley", reads_profiles=True)
def subsampled_shapley(
    game: Game,
    budget: int,
    rng: np.random.Generator,
    *,
    subset: Annotated[int, Field(ge=FEWEST_VALUED)] | None = None,
    truncation: Truncation = 0.0,
) -> Estimate:
    """Value `subset` clients by structured sampling, and predict the others by ridge regression.

    The features are the game's profiles and each client's utility alone. That costs n coalitions, so it
    is left out where there are profiles and it would take over half of the budget. By default half of the
    clients are valued: at most 64, and fewer if the budget would not give each about 16 samples.

    The paper values the subset as a smaller federation. Here its clients join coalitions of all clients,
    because a Shapley value among m is not on the scale of one among n.
    """
    n = game.n_clients
    fewest = min(n, subset or FEWEST_VALUED)
    least = 1 + 2 * (fewest + 2)  # The grand coalition and two orders.
    check_budget(n, budget, least + n * (game.profiles is None), "subsampled-shapley")
    if affords_all(n, budget):
        return exact(shapley(game))
    metered = MeteredGame(game, budget)
    total = gains(metered, np.ones((1, n), dtype=bool))[0]
    columns = [] if game.profiles is None else _describe(game.profiles)
    if not columns or budget >= n + max(n, least):
        columns.insert(0, gains(metered, np.eye(n, dtype=bool)))
    features = np.column_stack(columns)

    left = budget - metered.evaluations
    m = fewest if subset else max(fewest, min(-(-n // 2), 64, left // 16 - 2))
    # Spread from the lowest first feature to the highest, so that the regression interpolates.
    ranking = np.lexsort([rng.random(n), features[:, 0]])
    valued = ranking[np.linspace(0, n - 1, m).round().astype(int)]
    orders = left // (m + 2)
    edges = position_strata(n, min(n, orders // 2))
    before = predecessors(orders // (len(edges) - 1), edges, valued, rng)
    samples = swapped_marginals(metered, before, valued, truncation)
    measured, error = stratified_mean(samples, np.diff(edges) / n)
    assert error is not None  # There are at least two blocks.

    values, margin = _predict(features, valued, measured)
    margin = np.hypot(margin, error.mean())  # The valued clients share coalitions, and so errors.
    values[valued], margin[valued] = measured, error
    # The less sure a contribution is, the more it takes of the gap to the known total.
    doubt = (margin / margin.max()) ** 2 if margin.any() else np.ones(n)
    values += (total - values.sum()) * doubt / doubt.sum()
    return summarise(values, margin, fitted=True, valued=m, predicted=n - m)


def _describe(profiles: Profiles) -> list[np.ndarray]:
    """Return each client's size and log size, and how far its labels and features lie from the pool's."""
    sizes = profiles.sizes.astype(float)
    distances = [
        np.linalg.norm(own - sizes @ own / sizes.sum(), axis=1) for own in (profiles.labels, profiles.means)
    ]
    return [sizes, np.log1p(sizes), *distances]


def _predict(features: np.ndarray, known: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predict all rows from the `known` ones; leave-one-out errors give the penalty and the 95% margin."""
    # Slow to import, and unused where every coalition is affordable.
    from sklearn.linear_model import RidgeCV
    from sklearn.preprocessing import scale

    features = scale(features)
    ridge = RidgeCV(alphas=np.logspace(-9, 3, 25), store_cv_results=True).fit(features[known], targets)
    error = np.sqrt(ridge.cv_results_.mean(axis=0).min())
    return ridge.predict(features), np.full(len(features), stdtrit(len(known) - 1, 0.975) * error)
