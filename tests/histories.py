"""Histories to value: one trained for real, and one of given updates."""

import numpy as np
import torch

from flce.evaluators.federated import pooled_evaluator
from flce.rounds.history import History, Round
from flce.rounds.trained import TrainedHistory
from flce.training.execution import Execution
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import FedAvg


def trained_history(federation, progress=None, clients=None, **training):
    execution = Execution(engine="batched", device="cpu", threads=1)
    evaluator = pooled_evaluator(federation, Training(**{"rounds": 3, **training}), execution)
    return TrainedHistory(evaluator.coordinator, evaluator.test_set, clients or federation.names, progress)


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
