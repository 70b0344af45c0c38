"""The models by name."""

from collections.abc import Callable

import pytorch_lightning as pl
import torch

from flce.data.federation import Federation
from flce.errors import choose
from flce.models.mlp import MLP
from flce.training.settings import Training

MODELS: dict[str, Callable[[Federation, Training], pl.LightningModule]] = {"mlp": MLP}


def build_model(federation: Federation, training: Training) -> pl.LightningModule:
    """Build the model on the CPU. Its initial weights depend on the seed alone."""
    factory = choose("model", training.model, MODELS)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(training.seed)
        return factory(federation, training)
