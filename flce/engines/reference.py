"""The reference engine: a real Lightning Trainer per client. Slow, general, and the others' oracle."""

from collections.abc import Iterable, Sequence

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.engine import Engine
from flce.engines.local import local_training, model_at, predictions, step_rows
from flce.models.flat import difference, flatten
from flce.training.batches import Batches
from flce.training.job import Job
from flce.training.trainer import fit


class ReferenceEngine(Engine):
    name = "reference"

    def capacity(self) -> int:
        return 1

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        updates = params.new_zeros(*members.shape, params.shape[1])
        for coalition, client in np.argwhere(members):
            local = self._train(params[coalition], self.job.clients[client], batches[client])
            updates[coalition, client] = difference(local, params[coalition])
        return updates

    def predict(self, params: Tensor) -> Tensor:
        assert self.job.federation.test is not None
        return torch.stack(
            [predict_rows(self.job, model, self.job.federation.test.features) for model in params]
        )

    def _train(self, start: Tensor, samples: Samples, batches: Batches) -> Tensor:
        parts = (samples.take(batches.order[rows]) for rows in step_rows(self.job, batches))
        steps = ((torch.tensor(part.features), torch.tensor(part.targets)) for part in parts)
        with local_training(self.job, batches):
            return fit_with_trainer(self.job, start, steps)


def fit_with_trainer(job: Job, start: Tensor, steps: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """Train from a flat model for one Lightning epoch over `steps`, and return the flat result."""
    model, proximal = model_at(job, start), job.strategy.proximal
    fit(model, steps, job.device, [_NoValidation(), *([_ProximalTerm(proximal)] if proximal else [])])
    return flatten(model).to(job.device)


class _NoValidation(pl.Callback):
    """Excuses an epoch's scheduler from finding the metric that it watches: it would act too late anyway."""

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        for schedule in trainer.lr_scheduler_configs:
            if schedule.interval == "epoch":
                schedule.strict = False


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


@torch.no_grad()
def predict_rows(job: Job, params: Tensor, features: np.ndarray) -> Tensor:
    """Return one flat model's outputs (rows, outputs)."""
    model, read = model_at(job, params).eval(), job.read_outputs
    return predictions(job, lambda part: read(model(part)), torch.tensor(features, device=params.device))
