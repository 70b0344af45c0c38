"""Rounds of which only the scores are known. A method that reads no models can run on them again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flce.federated.scorer import Scorer
from flce.rounds.history import History, Round

Labels = Any
"""They stand where models would: a 1 for each member, and then the round's number. A global model has no
members. They are NumPy arrays, so that verification needs no torch."""
ScoreTable = Callable[[int, np.ndarray], np.ndarray]
"""From a round's number, or 0 for the game of all rounds, and coalitions of all clients to their scores."""


class ScoredRounds(History):
    def __init__(
        self, clients: Sequence[str], present: np.ndarray, curve: Sequence[float], table: ScoreTable
    ) -> None:
        """`present` is (rounds, clients). `curve` holds the scores of the initial and the global models."""
        models: Labels = np.zeros((len(curve), len(clients) + 1), int)
        models[:, -1] = range(len(curve))
        updates: Labels = np.empty((len(clients), 0))
        rounds = [
            Round(number, models[number - 1], updates, own.astype(float), (), models[number])
            for number, own in enumerate(present, 1)
        ]
        self.curve = curve
        server: Any = None  # No model is ever rebuilt.
        scorer = _TableScorer(curve, table)
        super().__init__(tuple(clients), server, len(rounds), rounds.__iter__, lambda: models[0], scorer)

    def labels(self, number: int, players: np.ndarray, coalitions: np.ndarray) -> Labels:
        """Stand in for the models of coalitions of some players, in one round or with 0 in all of them."""
        labels = np.zeros((len(coalitions), len(self.clients) + 1), int)
        labels[:, np.flatnonzero(players)], labels[:, -1] = coalitions, number
        return labels


class _TableScorer(Scorer):
    metrics = ("recorded",)

    def __init__(self, curve: Sequence[float], table: ScoreTable) -> None:
        self._curve, self._table = curve, table

    def score(self, params: Labels) -> np.ndarray:
        members, number = params[:, :-1] > 0, int(params[0, -1])
        return (self._table(number, members) if members.any() else np.array([self._curve[number]]))[:, None]
