"""Utility as the amount of data."""

import numpy as np

from flce.core.game import BatchGame, Game
from flce.data.federation import Federation


def data_quantity(federation: Federation) -> Game:
    """v(S) = the number of rows that S holds."""
    sizes = np.array([*federation.all_rows.values()], float)
    return BatchGame(federation.names, lambda coalitions: coalitions @ sizes)
