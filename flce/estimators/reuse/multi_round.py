"""The Shapley value of each round's updates (Song et al., 2019; Chen et al., 5.2.2)."""

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.reuse.combine import Combine, RoundDecay
from flce.estimators.reuse.per_round import PER_ROUND, value_rounds
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.blocks import Truncation
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method
from flce.games.metered import MeteredGame


@method("multi-round", description=PER_ROUND, scheme="shapley", linear=True)
def multi_round(
    rounds: Rounds,
    budget: int | None,
    rng: np.random.Generator,
    *,
    combine: Combine = "sum",
    decay: RoundDecay = 0.95,
    truncation: Truncation = 0.0,
) -> Estimate:
    """Return the combined Shapley values of the rounds. Their plain sum is the model's total gain.

    It costs one training and at most `budget` scorings a round. A round with more coalitions than that is
    sampled by random orders, to which `truncation` applies.
    """

    def value(game: MeteredGame, allowed: int) -> Estimate:
        return tmc_shapley(game, allowed, rng, truncation=truncation)

    return value_rounds(rounds, value, combine, decay)
