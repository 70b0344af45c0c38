"""A made-up training whose rounds are games with known answers."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from flce.core.game import Game
from flce.federated.scorer import Scorer
from flce.rounds.history import History, Round, history_of
from flce.training.server import Server
from flce.training.strategies import FedAvg


def game_history(*games: Game, present: ArrayLike | None = None) -> History:
    """Round t plays games[t] among the clients in present[t]; a model scores the sum of its rounds' gains.

    A model has a parameter for each round and client, which that client's update alone makes positive. So
    methods can read the updates, and the real strategy rebuilds the coalitions' models.
    """
    n, rounds = games[0].n_clients, []
    start, scorer = torch.zeros(len(games) * n), _GameScorer(games)
    for t, took_part in enumerate(
        np.ones((len(games), n), bool) if present is None else np.array(present, bool)
    ):
        updates = torch.zeros(n, len(start))
        updates[:, t * n : (t + 1) * n] = torch.tensor(np.diag(took_part))
        end = start + updates.sum(dim=0) / max(1, took_part.sum())
        rounds.append(Round(t + 1, start, updates, took_part * 1.0, (), end))
        start = end
    history = history_of(games[0].clients, Server(FedAvg(), len(start)), rounds, scorer)
    return history.with_changes(inspector=scorer)


class _GameScorer(Scorer):
    """It is also the `Inspector`. The loss falls along a client's parameter by what it gains alone."""

    metrics = ("utility",)

    def __init__(self, games: Sequence[Game]) -> None:
        self._games = games

    def score(self, params: Tensor) -> np.ndarray:
        members = params.numpy().reshape(len(params), len(self._games), -1) > 0
        nobody = np.zeros((1, members.shape[2]), bool)
        gains = sum(game(members[:, t]) - game(nobody) for t, game in enumerate(self._games))
        return np.asarray(self._games[0](nobody) + gains)[:, None]

    def recalls(self, params: Tensor) -> np.ndarray:
        return self.score(params)

    def gradient(self, params: Tensor, along: Tensor | None = None) -> Tensor:
        losses = self.score(torch.zeros(1, len(params))) - self.score(torch.eye(len(params)))
        return params.new_tensor(losses[:, 0]) if along is None else torch.zeros_like(params)

    def score_on_client(self, params: Tensor, client: int) -> float:
        return float(self.score(params[None])[0, 0])

    def class_sums(self, params: Tensor) -> np.ndarray:
        return np.tile(np.eye(2), (self._games[0].n_clients + 1, 1, 1))
