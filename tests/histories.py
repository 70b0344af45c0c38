"""Histories to value: one trained for real, and one of given updates."""

import numpy as np
import torch

from flce.evaluators.federated import pooled_evaluator
from flce.federated.scorer import Scorer
from flce.rounds.history import Round, history_of
from flce.rounds.trained import TrainedHistory
from flce.training.execution import Execution
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import FedAvg


def trained_history(federation, progress=None, clients=None, **training):
    execution = Execution(engine="batched", device="cpu", threads=1)
    evaluator = pooled_evaluator(federation, Training(**{"rounds": 3, **training}), execution)
    return TrainedHistory(evaluator.coordinator, evaluator.test_set, clients or federation.names, progress)


def update_history(updates, weights, n_trainable=None):
    """Given updates (rounds, clients, params) and weights (rounds, clients), with no test set."""
    updates, weights = torch.tensor(updates, dtype=torch.float32), np.array(weights, float)
    n_rounds, n, size = updates.shape
    zero = torch.zeros(size)
    rounds = [Round(t + 1, zero, updates[t], weights[t], (), zero) for t in range(n_rounds)]
    return history_of([f"c{i}" for i in range(n)], Server(FedAvg(), n_trainable or size), rounds, Scorer())
