"""What each client did for the score on each client's own test rows."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from flce.core.game import Game
from flce.core.valuation import SITE_COLUMN
from flce.estimators.method import Method
from flce.estimators.response import KnownGame, NotEvaluated
from flce.estimators.surrogate.shapley import shapley_of_sample

MOST_FITS = 32
"""The most sites for which a surrogate is fitted, since each site needs a fit of its own."""
log = logging.getLogger("flce")


def value_by_site(
    method: Method,
    main: Game,
    coalitions: np.ndarray,
    columns: Mapping[str, Any],
    budget: int | None,
    seed: int,
) -> dict[str, np.ndarray]:
    """Return contributions by site, from the coalitions that the method asked `main` for. Nothing is trained.

    A site is left out if it has no utility, as with the AUC on rows of one class.
    """
    games = {
        name.removeprefix(SITE_COLUMN): KnownGame(main.clients, coalitions, utilities, like=main)
        for name, utilities in columns.items()
        if name.startswith(SITE_COLUMN) and np.isfinite(utilities).all()
    }
    try:
        return {site: method(game, budget=budget, seed=seed).values for site, game in games.items()}
    except NotEvaluated:  # The method chooses its coalitions by the utilities that it has seen.
        pass
    has_singletons = (coalitions.sum(axis=1) == 1).sum() == main.n_clients
    if method.traits.scheme == "shapley" and has_singletons and len(games) <= MOST_FITS:
        rng = np.random.default_rng([seed, 3])
        return {site: shapley_of_sample(game, coalitions, rng) for site, game in games.items()}
    log.info("There are no contributions by site: %s would need other coalitions for each.", method.name)
    return {}
