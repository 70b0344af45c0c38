"""FedIF: the influence of an update's direction on the test loss (arXiv 2509.25560)."""

import numpy as np

from flce.estimators.rounds import Rounds
from flce.estimators.traits import method
from flce.extensions.baselines.shapley_fl import Rate, smoothed_shares


@method(
    "fedif",
    description="a moving average of a client’s place between each round’s worst and best update, by how "
    "steeply its direction lowers the test loss",
    baseline=True,
)
def fedif(rounds: Rounds, *, rate: Rate = 0.3) -> np.ndarray:
    """Return the smoothed shares of −g · dᵢ / ‖dᵢ‖, from 0 each. It costs a gradient g a round."""
    by_round = np.zeros((len(rounds), len(rounds.clients)))
    for row, round_ in enumerate(rounds):
        updates = rounds.learnt(round_.updates)
        slopes = -updates @ rounds.learnt(rounds.gradient(round_.start))
        by_round[row] = (slopes / updates.norm(dim=1).clamp(min=1e-30)).cpu().numpy()
    return smoothed_shares(by_round, rounds.attendance, 0.0, rate)
