"""Utilities as agreement with the grand coalition's updates."""

from typing import Annotated

import numpy as np
from pydantic import Field

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game
from flce.rounds.history import History, Round
from flce.rounds.normalise import inner_products, normalised_steps, products_in_round
from flce.utilities.chunked import in_chunks


def cosine_gradient(history: History, *, beta: Annotated[float, Field(ge=0, lt=1)] = 0.95) -> Game:
    """v(S) = β^(T−1) cos(u_S¹, u_N¹) + (1 − β) Σ_{t ≥ 2} β^(T−t) cos(u_Sᵗ, u_Nᵗ) (Xu et al., 2021).

    u_Sᵗ is the weighted mean of the updates that S's members sent in round t of the grand coalition's
    training; a zero vector has cosine 0. Rounds in which nobody took part are not counted. The history is
    read once, and only the inner products of each round's updates are kept.
    """
    rounds = [(r.present, _weighted_products(history, r)) for r in history if r.present.any()]
    if not rounds:
        raise InputError("No client took part in any round, so there are no updates to compare.")

    def utilities(coalitions: np.ndarray) -> np.ndarray:
        cosines = (_cosines(coalitions[:, present].astype(float), products) for present, products in rounds)
        average = next(cosines)
        for cosine in cosines:
            average = beta * average + (1 - beta) * cosine
        return average

    return BatchGame(history.clients, in_chunks(utilities, len(history.clients)))


def _weighted_products(history: History, round_: Round) -> np.ndarray:
    """Return ⟨wᵢuᵢ, wⱼuⱼ⟩ for the clients present."""
    round_ = round_.without_absent()
    products = products_in_round(history, round_, history.trainable(round_.updates))
    return products * np.outer(round_.weights.astype(float), round_.weights)


def _cosines(members: np.ndarray, products: np.ndarray) -> np.ndarray:
    with_each = members @ products
    lengths = np.sqrt(((with_each * members).sum(axis=1) * products.sum()).clip(min=0))
    cosines = np.divide(with_each.sum(axis=1), lengths, out=np.zeros(len(members)), where=lengths > 0)
    return cosines.clip(-1, 1)


def levelled_cosine(history: History) -> Game:
    """v(S) = Σₜ ⟨s_Sᵗ, s_Nᵗ⟩ / Σₜ ‖s_Nᵗ‖², where s_Sᵗ is the sum of the normalised steps of S's members.

    It is the share of the common steps that S supplied, so utilities add up and v(everyone) = 1. It serves
    for rounds that nothing can score.
    """
    parts = np.zeros(len(history.clients))
    for round_ in history:
        if round_.present.any():
            steps = normalised_steps(history, round_.without_absent())
            parts[round_.present] += inner_products(steps).sum(axis=1)
    if not parts.sum() > 0:
        raise InputError(
            "The updates are zero or cancel in every round. Value other rounds, or add a test set."
        )
    return BatchGame(history.clients, lambda coalitions: coalitions @ parts / parts.sum())
