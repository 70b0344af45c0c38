"""The reference engine: a real Lightning Trainer per client. Slow, general, and the others' oracle."""

import copy
from collections.abc import Sequence

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.engine import Engine
from flce.models.flat import flatten, load
from flce.training.batches import Batches
from flce.training.trainer import fit


class ReferenceEngine(Engine):
    name = "reference"

    def capacity(self) -> int:
        return 1

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        updates = params.new_zeros(*members.shape, params.shape[1])
        for coalition, client in np.argwhere(members):
            local = self._train(params[coalition], self.job.clients[client], batches[client])
            updates[coalition, client] = local.to(params.device) - params[coalition]
        return updates

    @torch.no_grad()
    def predict(self, params: Tensor) -> Tensor:
        assert self.job.federation.test is not None
        parts = torch.tensor(self.job.federation.test.features, device=params.device).split(1024)
        models = (self._model(start).to(params.device).eval() for start in params)
        return torch.stack([torch.cat([model(part) for part in parts]) for model in models])

    def _model(self, params: Tensor) -> pl.LightningModule:
        model = copy.deepcopy(self.job.model)
        load(model, params)
        return model

    def _train(self, start: Tensor, samples: Samples, batches: Batches) -> Tensor:
        model = self._model(start)
        steps = (
            (torch.tensor(samples.features[rows]), torch.tensor(samples.targets[rows])) for rows in batches
        )
        proximal = self.job.strategy.proximal
        with torch.enable_grad():
            fit(model, steps, self.job.device, [_ProximalTerm(proximal)] if proximal else [])
        return flatten(model)


class _ProximalTerm(pl.Callback):
    """Adds the gradient of μ/2 ‖w − w_global‖² before every step."""

    def __init__(self, strength: float) -> None:
        self.strength = strength

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.anchors = [parameter.detach().clone() for parameter in module.parameters()]

    def on_after_backward(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        for parameter, anchor in zip(module.parameters(), self.anchors, strict=True):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self.strength)
