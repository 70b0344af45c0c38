"""FedCE: contribution by being different, in direction and in data (Jiang et al., 2023)."""

from typing import Literal

import numpy as np

from flce.estimators.rounds import Rounds
from flce.estimators.traits import method
from flce.rounds.normalise import finite_products

LEAST_WEIGHT = 0.001


@method(
    "fedce",
    description="how much a client’s updates differ from the others’, and how badly the others’ model does "
    "on its rows",
    reads_rows=True,
    needs_test=False,
    baseline=True,
)
def fedce(rounds: Rounds, *, join: Literal["plus", "times"] = "plus") -> np.ndarray:
    """Return the last round's weights ρ, which join two terms that each add up to 1.

    Direction: 1 − the mean cosine between a client's update and Σ ρⱼdⱼ over the others.
    Data: 1 − the mean score, on the client's rows, of the model that the others' updates give.
    """
    n = len(rounds.clients)
    weights = np.full(n, 1 / n)
    cosines, scores, counts = np.zeros((3, n))
    for round_ in rounds:
        if not round_.present.any():
            continue
        others = weights * round_.present * (1 - np.eye(n))  # A row for each client.
        products = finite_products(rounds.learnt(round_.updates))
        lengths = np.sqrt((products.diagonal() * (others @ products * others).sum(axis=1)).clip(0))
        cosines += np.divide((others * products).sum(axis=1), lengths, out=np.zeros(n), where=lengths > 0)
        for client in np.flatnonzero(round_.present).tolist():
            mix = round_.start.new_tensor(others[client] / (others[client].sum() or 1))
            score = rounds.score_on_client(round_.start + mix @ round_.updates, client)
            scores[client] += np.clip(np.nan_to_num(score), 0, 1)
        counts += round_.present
        direction, data = (_shares((counts - total) / counts.clip(1)) for total in (cosines, scores))
        weights = _shares(direction + data if join == "plus" else direction * data)
    return weights


def _shares(values: np.ndarray) -> np.ndarray:
    return np.asarray((values / (values.sum() or 1)).clip(LEAST_WEIGHT))
