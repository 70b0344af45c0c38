"""The model and its local training. Nothing here knows about flce."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Net(nn.Module):
    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(n_features, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features)[:, 0]


def load(path: str) -> tuple[Tensor, Tensor]:
    with np.load(path) as data:
        return torch.tensor(data["features"]), torch.tensor(data["targets"])


def fit(model: Net, features: Tensor, targets: Tensor, epochs: int = 3, lr: float = 0.1) -> None:
    """Train by plain stochastic gradient descent."""
    for _ in range(epochs):
        for rows in torch.randperm(len(targets)).split(16):
            model.zero_grad()
            functional.binary_cross_entropy_with_logits(
                model(features[rows]), targets[rows].float()
            ).backward()
            for parameter in model.parameters():
                parameter.data -= lr * parameter.grad
