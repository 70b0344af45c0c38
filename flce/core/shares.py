"""How contributions divide a pot."""

import numpy as np


def pot_shares(contributions: np.ndarray, is_paid: np.ndarray | bool = True) -> np.ndarray:
    """Return each client's share of the positive contributions, along the last axis.

    A client gets nothing where `is_paid` is false, and all shares are zero if nobody is left. An array of
    `Fraction`s gives exact shares.
    """
    counted = np.maximum(contributions, 0) * is_paid
    totals = counted.sum(axis=-1, keepdims=True)
    return np.asarray(counted / np.where(totals > 0, totals, 1))
