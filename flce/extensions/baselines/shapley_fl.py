"""ShapleyFL's surrogate federated Shapley value (Sun et al., 2023)."""

import numpy as np

from flce.estimators.estimate import Estimate
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method
from flce.extensions.baselines.smoothing import Rate, smoothed_shares


@method(
    "shapley-fl",
    description="a moving average of a client’s place between each round’s worst and best update, by the "
    "Shapley value",
    baseline=True,
)
def shapley_fl(rounds: Rounds, rng: np.random.Generator, *, rate: Rate = 0.3) -> Estimate:
    """Return the smoothed shares of the rounds' Shapley values, from 0.5 each, at multi-round's cost."""
    by_round = np.zeros((len(rounds), len(rounds.clients)))
    for row, round_ in enumerate(rounds):
        if round_.present.any():
            game = round_.game()
            by_round[row, round_.present] = tmc_shapley(game, rounds.budget(game.n_clients), rng).values
    return Estimate(smoothed_shares(by_round, rounds.attendance, 0.5, rate), by_round=by_round)
