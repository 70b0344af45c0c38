"""Reputations from the directions of updates, as in the cosine gradient Shapley value (Xu et al., 2021)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from flce.core.game import BatchGame, Game
from flce.rounds.history import History
from flce.rounds.normalise import finite_products

if TYPE_CHECKING:
    from torch import Tensor

Memory = Annotated[float, Field(ge=0, lt=1)]
LEAST_REPUTATION = 0.001


def cgsv(history: History, *, memory: Memory = 0.95) -> Game:
    """v(S) = the sum of its members' reputations. This is the method `cgsv` for rounds with no test set."""
    played = ((round_.weights, history.trainable(round_.updates)) for round_ in history)
    found = reputations(played, len(history.clients), memory)
    return BatchGame(history.clients, lambda coalitions: coalitions @ found)


def reputations(rounds: Iterable[tuple[np.ndarray, Tensor]], n_clients: int, memory: float) -> np.ndarray:
    """Return r after rounds of (weights, updates), in each of which r ← memory · r + (1 − memory) · c.

    cᵢ = cos(uᵢ, Σⱼ rⱼuⱼ) for the updates u at length 1, with the weights for r in the first round. After
    each round, r is floored and scaled to add up to 1. An absent client's is only scaled.
    """
    reputation = np.zeros(n_clients)
    for weights, updates in rounds:
        if not (present := weights > 0).any():
            continue
        cosines = cosine_matrix(updates)
        mix = reputation if reputation[present].any() else weights
        length = np.sqrt(max(mix @ cosines @ mix, 0))
        agreement = cosines @ mix / (length or 1)
        reputation[present] = (memory * reputation + (1 - memory) * agreement)[present].clip(LEAST_REPUTATION)
        reputation /= reputation.sum()
    return reputation


def cosine_matrix(updates: Tensor) -> np.ndarray:
    """Return the cosine of every two updates (clients, params); 0 where one is zero."""
    products = finite_products(updates)
    lengths = np.sqrt(products.diagonal())
    scale = np.outer(lengths, lengths)
    return np.asarray(np.divide(products, scale, out=np.zeros_like(products), where=scale > 0))
