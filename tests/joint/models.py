"""Getting a joint model as a user does, and the clinics' table that it is tried on."""

import numpy as np
import pandas as pd

import flce
from tests.live.sites import write_files

NETS = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, n_features, width=3):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(n_features, width), nn.LayerNorm(width), nn.Dropout(0.2), nn.LazyLinear(1), nn.Sigmoid()
        )
    def forward(self, rows):
        return self.layers(rows).squeeze()

class Adapted(nn.Module):
    def __init__(self, n_features):
        super().__init__()
        self.table = nn.Parameter(torch.full((2**20,), SCALE), requires_grad=False)
        self.head = nn.Linear(n_features, 1)
    def forward(self, rows):
        return self.head(rows) * self.table[0]

class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5, 5)
    def forward(self, input_ids, mask):
        return self.words(input_ids) * mask[..., None]

def masks():
    return nn.Conv2d(1, 1, 1)

SCALE = 2.0
"""


def clinics(task="binary"):
    """Return the three clinics' files, and all their rows as one table."""
    files = write_files(task)
    return files, pd.concat([pd.read_csv(path) for path in files], ignore_index=True)


def reported(federation, output=None, keep_model=True, **settings):
    valuation = flce.estimate(federation, method="shapley", threads=1, **settings)
    own = {name: settings[name] for name in settings.keys() & {"model", "model_options"}}
    return flce.report(valuation, federation, keep_model=keep_model, output=output, **own)


def chances(model, rows):
    return np.asarray(model.predict(rows, params={"probabilities": True}))
