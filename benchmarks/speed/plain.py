"""The baseline: federated averaging as one would write it in PyTorch, made as fast as that allows.

There is no DataLoader, no Trainer and no copy of the model, Adam is fused, and only accuracy is scored.
"""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from flce.data.federation import Federation
from flce.models.catalogue import build_model
from flce.training.batches import shuffled_batches
from flce.training.settings import Training


class PlainLoop:
    """Trains the grand coalition of a binary task, from flce's initial weights and in its batch order."""

    def __init__(self, federation: Federation, training: Training) -> None:
        assert federation.test is not None
        hidden, output = build_model(federation.schema, training, training.seed).children()
        self.model = nn.Sequential(hidden, nn.ReLU(), output, nn.Flatten(0))
        self.training = training
        self.clients = [
            (torch.tensor(samples.features), torch.tensor(samples.targets).float())
            for samples in federation.clients.values()
        ]
        self.shares = (federation.sizes / federation.sizes.sum()).tolist()
        self.test = torch.tensor(federation.test.features), torch.tensor(federation.test.targets).bool()
        self.initial = [weight.detach().clone() for weight in self.model.parameters()]

    def train(self) -> float:
        """Return the best accuracy of rounds 2 onwards."""
        weights, shared, accuracies = list(self.model.parameters()), self.initial, []
        for number in range(1, self.training.rounds + 1):
            mean = [torch.zeros_like(weight) for weight in weights]
            for (features, targets), share in zip(self.clients, self.shares, strict=True):
                self._load(shared)
                optimiser = torch.optim.Adam(weights, lr=self.training.lr, fused=True)
                order = torch.from_numpy(shuffled_batches(len(targets), number, self.training).order)
                size = self.training.batch_size
                for x, y in zip(features[order].split(size), targets[order].split(size), strict=True):
                    optimiser.zero_grad()
                    functional.binary_cross_entropy_with_logits(self.model(x), y).backward()
                    optimiser.step()
                for total, weight in zip(mean, weights, strict=True):
                    total.add_(weight.detach(), alpha=share)
            shared = mean
            self._load(shared)
            with torch.no_grad():
                accuracies.append(((self.model(self.test[0]) > 0) == self.test[1]).double().mean().item())
        return float(np.max(accuracies[1:]))

    @torch.no_grad()
    def _load(self, values: list[torch.Tensor]) -> None:
        for weight, value in zip(self.model.parameters(), values, strict=True):
            weight.copy_(value)
