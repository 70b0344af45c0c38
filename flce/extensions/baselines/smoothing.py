"""What ShapleyFL and FedIF share: each round's values are stretched to [0, 1], and then smoothed."""

from typing import Annotated

import numpy as np
from pydantic import Field

Rate = Annotated[float, Field(gt=0, le=1)]
ROUNDING = 1e-12


def smoothed_shares(by_round: np.ndarray, present: np.ndarray, start: float, rate: float) -> np.ndarray:
    """Return s / Σ s after s ← (1 − rate) · s + rate · (x − min x) / (max x − min x) in each round.

    Both arrays are (rounds, clients). The absent keep their s, and so do all if a round's values are equal.
    """
    scores = np.full(by_round.shape[1], start, dtype=float)
    for values, players in zip(by_round, present, strict=True):
        if players.any() and (spread := np.ptp(values[players])) > ROUNDING:
            scores[players] += rate * ((values[players] - values[players].min()) / spread - scores[players])
    return np.asarray(scores / (scores.sum() or 1))
