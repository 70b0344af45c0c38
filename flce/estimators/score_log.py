"""Every score that a method was given for one training's rounds, kept to find the test rows' noise."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from flce.core.errors import InputError
from flce.estimators.response import shapley_by_regression
from flce.federated.scorer import Scorer
from flce.rounds.history import History, Round, history_of

if TYPE_CHECKING:
    from torch import Tensor

MOST_NUMBERS = 2**23


class ScoreLog:
    """Holds scores with all their entries, in the order in which they were asked for."""

    def __init__(self, history: History, metric: int) -> None:
        self.by_game: dict[int, np.ndarray] = {}
        """By round, or 0 for the game of all rounds: the Shapley values (clients, entries) of its entries."""
        self.globals: list[np.ndarray] = []
        """The entries of the initial model, and of each round's global model."""
        self._history, self._metric = history, metric
        self._scores: list[np.ndarray] = []
        self._n_numbers = 0
        self._rounds: dict[int, Round] = {}

    def score(self, models: Tensor) -> np.ndarray:
        """Return and keep the entries (models, entries)."""
        entries = self._history.scorer.score_in_detail(models, self._metric)
        self._n_numbers += entries.size
        if self._n_numbers <= MOST_NUMBERS:
            self._scores.append(entries)
        return entries

    def note_round(self, round_: Round) -> None:
        """Keep who took part, with models of a single 0 in place of the real ones."""
        nothing = round_.start.new_zeros(1)
        updates = nothing.expand(len(round_.weights), 1)
        self._rounds[round_.number] = replace(round_, start=nothing, updates=updates, state=(), end=nothing)

    def note_game(
        self, number: int, players: np.ndarray, coalitions: np.ndarray, entries: np.ndarray
    ) -> None:
        known = np.isfinite(entries).all(axis=0)
        values = np.zeros((len(players), entries.shape[1]))
        values[:, ~known] = np.nan
        values[np.ix_(players, known)] = shapley_by_regression(coalitions, entries[:, known])
        self.by_game[number] = values

    def entries(self) -> np.ndarray | None:
        """Return (scores, entries), or None if there were too many to keep."""
        return np.concatenate(self._scores) if self._n_numbers <= MOST_NUMBERS else None

    def replay(self, scores: np.ndarray) -> History:
        """Return the same rounds without their models, which are given these scores in turn."""
        from flce.training.server import Server  # A table of utilities is valued without torch.
        from flce.training.strategies import FedAvg

        rounds = list(self._rounds.values())
        return history_of(self._history.clients, Server(FedAvg(), 1), rounds, _ScoresInTurn(scores))


class _ScoresInTurn(Scorer):
    metrics = ("replayed",)

    def __init__(self, scores: np.ndarray) -> None:
        self._left = scores

    def score(self, params: Tensor) -> np.ndarray:
        scores, self._left = np.split(self._left, [len(params)])
        if len(scores) < len(params):
            raise InputError("The method asked for more scores than it did the first time.")
        return scores[:, None]
