"""The Shapley value of whole trainings that are replayed from the recorded updates (Song et al., 2019)."""

from dataclasses import replace

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.blocks import Truncation
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import SHAPLEY, method


@method(
    "one-round",
    description=f"an estimate, from the updates of one training, of the Shapley value: {SHAPLEY}",
    scheme="shapley",
    linear=True,
)
def one_round(
    rounds: Rounds, budget: int | None, rng: np.random.Generator, *, truncation: Truncation = 0.0
) -> Estimate:
    """Return the Shapley values of v(S) = score(θ₀ + Σₜ S's weighted mean update of round t).

    Under another strategy than FedAvg, each coalition's updates go through that strategy, with a state of
    the coalition's own. Each coalition is scored once; past `budget`, they are sampled by random orders.
    """
    game = rounds.game()
    assert game.budget is not None
    estimate = tmc_shapley(game, game.budget, rng, truncation=truncation)
    return replace(estimate, intervals=None) if estimate.diagnostics["exact"] else estimate
