"""One model in two forms: its weights are the mean of the rows, with the negative ones turned round.

A mean of the clients' means is the mean of all rows, so federated training and a fit in one piece agree.
"""

import numpy as np
import pytorch_lightning as pl
import torch
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin


class InRounds(pl.LightningModule):
    def __init__(self, n_features, scale=0.5):
        super().__init__()
        self.weights, self.scale = torch.nn.Parameter(torch.zeros(n_features)), scale

    def forward(self, features):
        return self.scale * features @ self.weights[:, None]

    def training_step(self, batch, _):
        features, targets = batch
        return (self.weights - (features * (2 * targets[:, None] - 1)).mean(dim=0)).square().sum() / 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class InOnePiece(ClassifierMixin, BaseEstimator):
    def __init__(self, scale=0.5):
        self.scale = scale

    def fit(self, features, targets):
        self.classes_, self.weights_ = np.arange(2), (features * (2 * targets[:, None] - 1)).mean(axis=0)
        return self

    def predict_proba(self, features):
        positive = expit(self.scale * features.astype(float) @ self.weights_)
        return np.column_stack([1 - positive, positive])

    def predict(self, features):
        return self.predict_proba(features).argmax(axis=1)
