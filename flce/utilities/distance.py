"""Utility as the closeness of a coalition's model to the grand coalition's."""

import numpy as np

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game, empty_and_grand
from flce.games.metered import coalition_keys
from flce.rounds.history import History


def parameter_distance(history: History) -> Game:
    """v(S) = 1 / (1 + ‖θ_S − θ_N‖ / ‖θ₀ − θ_N‖), where θ_S is trained on S alone from the initial θ₀.

    The plain inverse distance of Chen et al. is infinite for the grand coalition. This one runs from ½
    for the empty coalition to 1, whatever the model's size. Each coalition costs a training.
    """
    grand = history.trainable(next(history.retrain(np.ones((1, len(history.clients)), dtype=bool))))
    travelled = float((history.trainable(history.initial()) - grand).double().norm())
    if not 0 < travelled < np.inf:
        raise InputError(
            "The grand coalition's model did not move, or diverged, so distances to it mean nothing. "
            "Change --lr."
        )

    ends = empty_and_grand(len(history.clients))
    distances = dict(zip(coalition_keys(ends), (travelled, 0.0), strict=True))

    def utilities(coalitions: np.ndarray) -> np.ndarray:
        keys = coalition_keys(coalitions)
        new = {key: row for row, key in enumerate(keys) if key not in distances}
        gaps = (history.trainable(models) - grand for models in history.retrain(coalitions[[*new.values()]]))
        lengths = (length for gap in gaps for length in gap.double().norm(dim=1).tolist())
        distances.update(zip(new, lengths, strict=True))
        return 1 / (1 + np.array([distances[key] for key in keys]) / travelled)

    return BatchGame(history.clients, utilities)
