"""Maverick-aware Shapley values, which weigh the classes that the model finds hard (Yang et al., 2024)."""

import numpy as np
from pydantic import PositiveFloat
from scipy.special import softmax

from flce.core.game import BatchGame, Game
from flce.estimators.estimate import Estimate
from flce.estimators.rounds import Rounds, RoundView
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method
from flce.utilities.chunked import in_chunks


@method(
    "maverick-shapley",
    description="the Shapley value of a client’s update for each class in each round, with most weight on "
    "the classes that the model gets wrong",
    baseline=True,
)
def maverick_shapley(
    rounds: Rounds, rng: np.random.Generator, *, temperature: PositiveFloat = 0.1
) -> Estimate:
    """Return Σₜ Σ_c b_c φ_c, with φ_c a round's Shapley values under the recall of class c.

    b = softmax((1 − recall) / temperature), by the model that the round produced. The Shapley value is
    linear, so one game a round serves all classes.
    """
    by_round = np.zeros((len(rounds), len(rounds.clients)))
    for row, round_ in enumerate(rounds):
        if round_.present.any():
            game = _weighted_recall(rounds, round_, temperature)
            by_round[row, round_.present] = tmc_shapley(game, rounds.budget(game.n_clients), rng).values
    return Estimate(by_round.sum(axis=0), by_round=by_round)


def _weighted_recall(rounds: Rounds, round_: RoundView, temperature: float) -> Game:
    difficulty = softmax((1 - rounds.recalls(round_.end[None])[0]) / temperature)
    utilities = in_chunks(lambda rows: rounds.recalls(round_.models(rows)) @ difficulty, len(round_.start))
    return BatchGame(np.array(rounds.clients)[round_.present], utilities)
