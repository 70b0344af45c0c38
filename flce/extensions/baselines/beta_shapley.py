"""Beta Shapley (Kwon and Zou, 2022)."""

import numpy as np
from pydantic import PositiveFloat
from scipy.special import betaln

from flce.core.game import Game
from flce.estimators.semivalues import semivalue
from flce.estimators.subsets import all_coalitions
from flce.estimators.traits import method


@method(
    "beta-shapley",
    description="what a client adds to the score, on average over groups of the others, with more weight "
    "on small groups than in the Shapley value",
    enumerates=True,
    linear=True,
    baseline=True,
)
def beta_shapley(game: Game, *, alpha: PositiveFloat = 4.0, beta: PositiveFloat = 1.0) -> np.ndarray:
    """Return Σ over S without i of (v(S + i) − v(S)) · B(|S| + β, n − 1 − |S| + α) / B(α, β).

    α = β = 1 gives the Shapley value, and a larger α favours small coalitions.
    """
    n = game.n_clients
    sizes = np.arange(n)
    weights = np.exp(betaln(sizes + beta, n - 1 - sizes + alpha) - betaln(alpha, beta))
    return semivalue(game(all_coalitions(n)), weights)
