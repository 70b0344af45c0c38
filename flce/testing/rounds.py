"""A made-up training whose rounds are games with known answers."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from flce.core.game import Game
from flce.extensions.baselines.inspection import Inspector
from flce.rounds.history import History, Round
from flce.training.server import Server
from flce.training.strategies import FedAvg


class GameHistory(History):
    """Round t plays games[t] among the clients in present[t]; a model scores the sum of its rounds' gains.

    A model has a parameter for each round and client, which that client's update alone makes positive.
    """

    metrics = ("utility",)

    def __init__(self, *games: Game, present: ArrayLike | None = None) -> None:
        self.games, self.clients, self.n_rounds = games, games[0].clients, len(games)
        n = len(self.clients)
        self.present = np.ones((len(games), n), bool) if present is None else np.array(present, bool)
        self.server = Server(FedAvg(), len(games) * n)

    def __iter__(self) -> Iterator[Round]:
        n = len(self.clients)
        start = torch.zeros(self.n_rounds * n)
        for t, present in enumerate(self.present):
            updates = torch.zeros(n, len(start))
            updates[:, t * n : (t + 1) * n] = torch.tensor(np.diag(present))
            end = start + updates.sum(dim=0) / max(1, present.sum())
            yield Round(t + 1, start, updates, present * 1.0, (), end)
            start = end

    def score(self, params: Tensor) -> np.ndarray:
        members = params.numpy().reshape(len(params), self.n_rounds, -1) > 0
        nobody = np.zeros((1, len(self.clients)), bool)
        gains = sum(game(members[:, t]) - game(nobody) for t, game in enumerate(self.games))
        return np.asarray(self.games[0](nobody) + gains)[:, None]

    def recalls(self, params: Tensor) -> np.ndarray:
        return self.score(params)

    def inspector(self) -> Inspector:
        return _GameInspector(self)


class _GameInspector(Inspector):
    """The loss is linear, and falls along a client's parameter by what the client gains alone."""

    def __init__(self, history: GameHistory) -> None:
        self._history, size = history, history.server.n_trainable
        self._alone = (history.score(torch.eye(size)) - history.score(torch.zeros(1, size)))[:, 0]

    def gradient(self, params: Tensor, along: Tensor | None = None) -> Tensor:
        return params.new_tensor(-self._alone) if along is None else torch.zeros_like(params)

    def score_on_client(self, params: Tensor, client: int) -> float:
        return float(self._history.score(params[None])[0, 0])

    def class_sums(self, params: Tensor) -> np.ndarray:
        return np.tile(np.eye(2), (len(self._history.clients) + 1, 1, 1))
