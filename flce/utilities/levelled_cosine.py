"""Utility as agreement among normalised updates, for rounds that nothing can score."""

import numpy as np

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game
from flce.rounds.history import History
from flce.rounds.normalise import inner_products, normalised_steps


def levelled_cosine(history: History) -> Game:
    """v(S) = Σₜ ⟨s_Sᵗ, s_Nᵗ⟩ / Σₜ ‖s_Nᵗ‖², where s_Sᵗ is the sum of the normalised steps of S's members.

    It is the share of the common steps that S supplied, so utilities add up and v(everyone) = 1.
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
