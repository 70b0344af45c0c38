"""Histories to value: one trained for real, and one whose rounds are games with known answers."""

import numpy as np
import torch

from flce.evaluators.federated import pooled_evaluator
from flce.federated.history import TrainedHistory
from flce.training.execution import Execution
from flce.training.history import History, Round
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import FedAvg


def trained_history(federation, progress=None, clients=None, **training):
    execution = Execution(engine="batched", device="cpu", threads=1)
    evaluator = pooled_evaluator(federation, Training(**{"rounds": 3, **training}), execution)
    return TrainedHistory(evaluator.coordinator, evaluator.judge, clients or federation.names, progress)


class GameHistory(History):
    """Round t plays games[t] among the clients in present[t]; a model scores the sum of its rounds' gains.

    A model has a parameter for each round and client, which that client's update alone makes positive.
    """

    metrics = ("utility",)

    def __init__(self, *games, present=None):
        self.games, self.clients, self.n_rounds = games, games[0].clients, len(games)
        n = len(self.clients)
        self.present = np.ones((len(games), n), bool) if present is None else np.array(present, bool)
        self.server = Server(FedAvg(), len(games) * n)
        self.batches = []

    def __iter__(self):
        n = len(self.clients)
        start = torch.zeros(self.n_rounds * n)
        for t, present in enumerate(self.present):
            updates = torch.zeros(n, len(start))
            updates[:, t * n : (t + 1) * n] = torch.tensor(np.diag(present))
            end = start + updates.sum(dim=0) / max(1, present.sum())
            yield Round(t + 1, start, updates, present * 1.0, (), end)
            start = end

    def score(self, params):
        self.batches.append(len(params))
        members = params.numpy().reshape(len(params), self.n_rounds, -1) > 0
        nobody = np.zeros((1, len(self.clients)), bool)
        gains = sum(game(members[:, t]) - game(nobody) for t, game in enumerate(self.games))
        return (self.games[0](nobody) + gains)[:, None]


class UpdateHistory(History):
    """Given updates (rounds, clients, params) and weights (rounds, clients), with no test set."""

    metrics = ()

    def __init__(self, updates, weights, n_trainable=None):
        self.updates, self.weights = torch.tensor(updates, dtype=torch.float32), np.array(weights, float)
        self.n_rounds, n, size = self.updates.shape
        self.clients = tuple(f"c{i}" for i in range(n))
        self.server = Server(FedAvg(), n_trainable or size)

    def __iter__(self):
        zero = torch.zeros(self.updates.shape[2])
        return (Round(t + 1, zero, self.updates[t], self.weights[t], (), zero) for t in range(self.n_rounds))

    def score(self, params):
        raise AssertionError("There is no test set.")
