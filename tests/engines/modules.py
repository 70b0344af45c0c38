"""Models as users write them."""

import random

import numpy as np
import pytorch_lightning as pl
import torch
from torch import nn
from torch.nn import functional


def plain(n_features, n_outputs, *middle):
    return nn.Sequential(nn.Linear(n_features, 6, bias=False), *middle, nn.Tanh(), nn.Linear(6, n_outputs))


def with_dropout(n_features, n_outputs):
    return plain(n_features, n_outputs, nn.Dropout(0.5))


def with_batch_norm(n_features, n_outputs, momentum=0.1):
    return plain(n_features, n_outputs, nn.BatchNorm1d(6, momentum=momentum))


class Steps:
    """The body of a binary classifier, for a LightningModule of either namespace."""

    def __init__(self, n_features, optimisers=lambda model: torch.optim.SGD(model.parameters(), lr=0.1)):
        super().__init__()
        self.layers = plain(n_features, 1)
        self.optimisers = optimisers

    def forward(self, features):
        return self.layers(features).squeeze(-1)

    def training_step(self, batch, batch_idx):
        features, targets = batch
        loss = functional.binary_cross_entropy_with_logits(self(features), targets.float())
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return self.optimisers(self)


class Lit(Steps, pl.LightningModule):
    pass


class Awkward(Lit):
    """Frozen, unused and tied weights, buffers of every sort, and a step that counts and returns a dict."""

    def __init__(self, n_features):
        super().__init__(
            n_features, lambda model: torch.optim.AdamW(model.parameters(), 0.01, weight_decay=1)
        )
        self.unused = nn.Parameter(torch.ones(2))
        self.frozen = nn.Parameter(torch.ones(()), requires_grad=False)
        self.tied = nn.Linear(6, 1)
        self.tied.weight = self.layers[-1].weight
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("count", torch.tensor(0))

    def forward(self, features):
        return super().forward(features) * self.frozen * self.mask.softmax(0)[0] + self.tied.weight.sum()

    def training_step(self, batch):
        loss = super().training_step(batch, 0)
        self.mean = 0.5 * self.mean + 0.5 * loss.detach()
        self.count += 1
        return {"loss": loss * (1 + self.global_step) + self.mean * loss}


class Noisy(Lit):
    def training_step(self, batch, batch_idx):
        features, targets = batch
        features += torch.randn_like(features) + random.random() + np.random.rand()  # noqa: NPY002
        return super().training_step((features, targets), batch_idx)


class ReadsItsLoss(Lit):
    """Cannot be vectorised from step `first` on."""

    def __init__(self, n_features, first=0):
        super().__init__(n_features)
        self.first = first

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        return loss / loss.item() if batch_idx >= self.first else loss


class SkipsBatches(Lit):
    def training_step(self, batch, batch_idx):
        return None if batch_idx == 1 else super().training_step(batch, batch_idx)


class AsksTheTrainer(Lit):
    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * self.trainer.max_epochs


class Clips(Lit):
    def on_before_optimizer_step(self, optimizer):
        nn.utils.clip_grad_norm_(self.parameters(), 0.1)


class Manual(Lit):
    def __init__(self, n_features):
        super().__init__(n_features)
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        self.optimizers().zero_grad()
        self.manual_backward(super().training_step(batch, batch_idx))
        self.optimizers().step()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.output = nn.LSTM(1, 3, batch_first=True), nn.Linear(3, 1)

    def forward(self, features):
        return self.output(self.memory(features[..., None])[0][:, -1])


class Viewing(nn.Module):
    """The convolutional network of the tutorials, whose `view` fails if channels come last."""

    def __init__(self):
        super().__init__()
        self.convolution, self.output = nn.Conv2d(3, 2, 3, stride=4), nn.Linear(32, 3)

    def forward(self, features):
        return self.output(self.convolution(features).tanh().view(len(features), -1))


def convolutions_with_dropout():
    return nn.Sequential(nn.Conv2d(3, 2, 3, stride=4), nn.Dropout(), nn.Flatten(), nn.Linear(32, 3))
