"""The published ways to turn each round's contributions into one per client."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from flce.core.errors import InputError, choose

Combine = Literal["sum", "shares", "linear"]
RoundDecay = Annotated[float, Field(gt=0, le=1)]


def combine_rounds(by_round: np.ndarray, combine: Combine = "sum", *, decay: float = 0.95) -> np.ndarray:
    """Combine contributions φ (rounds, clients) of rounds t = 1 … R into (clients,).

    sum: Σₜ φₜ, which adds up to the model's total gain.
    shares: Σₜ decayᵗ · φₜ / Σᵢ |φₜᵢ| (Chen et al., 2024).
    linear: Σₜ (R − t + 1)/R · φₜ, scaled to add up to 1 (Geimer et al., 2025).
    """
    by_round = np.asarray(by_round, dtype=float)
    return round_weights(by_round, combine, decay) @ by_round


def round_weights(by_round: np.ndarray, combine: Combine, decay: float) -> np.ndarray:
    """Return the factor (rounds,) by which each round's contributions count."""
    ways = {
        "sum": lambda: np.ones(len(by_round)),
        "shares": lambda: _shares(by_round, decay),
        "linear": lambda: _linear(by_round),
    }
    return choose("way to combine rounds", combine, ways)()


def _shares(by_round: np.ndarray, decay: float) -> np.ndarray:
    # The paper divides by the plain sum, which is the same unless a contribution is negative. Then it
    # explodes in a round that gains nothing, and pays the harmful client in a round that loses.
    sizes = np.abs(by_round).sum(axis=1)
    decays = decay ** np.arange(1, len(by_round) + 1)
    return np.divide(decays, sizes, out=np.zeros(len(sizes)), where=sizes > 1e-12 * sizes.max())


def _linear(by_round: np.ndarray) -> np.ndarray:
    weights = 1 - np.arange(len(by_round)) / len(by_round)
    total = weights @ by_round.sum(axis=1)
    if total <= 1e-12 * np.abs(by_round).sum():
        raise InputError("Weighted by linear decay, the rounds gained nothing to share. Use combine=sum.")
    return weights / total
