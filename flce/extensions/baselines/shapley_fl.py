"""ShapleyFL's surrogate federated Shapley value (Sun et al., 2023)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flce.estimators.estimate import Estimate
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method

Rate = Annotated[float, Field(gt=0, le=1)]
ROUNDING = 1e-12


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


def smoothed_shares(by_round: np.ndarray, present: np.ndarray, start: float, rate: float) -> np.ndarray:
    """Return s / Σ s after s ← (1 − rate) · s + rate · (x − min x) / (max x − min x) in each round.

    Both arrays are (rounds, clients). The absent keep their s, and so do all if a round's values are equal.
    """
    scores = np.full(by_round.shape[1], start, dtype=float)
    for values, players in zip(by_round, present, strict=True):
        if players.any() and (spread := np.ptp(values[players])) > ROUNDING:
            scores[players] += rate * ((values[players] - values[players].min()) / spread - scores[players])
    return np.asarray(scores / (scores.sum() or 1))
