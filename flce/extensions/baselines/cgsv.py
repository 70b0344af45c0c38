"""The cosine gradient Shapley value (Xu et al., 2021)."""

import numpy as np

from flce.estimators.rounds import Rounds
from flce.estimators.traits import method
from flce.utilities.reputation import Memory, reputations


@method(
    "cgsv",
    description="a client’s reputation for sending updates that point the way of the reputable clients’",
    needs_test=False,
    baseline=True,
)
def cgsv(rounds: Rounds, *, memory: Memory = 0.95) -> np.ndarray:
    """Return the last round's reputations, which add up to 1. It scores no model."""
    played = ((round_.weights, rounds.learnt(round_.updates)) for round_ in rounds)
    return reputations(played, len(rounds.clients), memory)
