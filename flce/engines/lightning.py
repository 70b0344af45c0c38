"""One client's training by a real Lightning Trainer."""

from itertools import starmap

import pytorch_lightning as pl
from torch import Tensor

from flce.engines.local import model_at
from flce.models.feeding import feed_of
from flce.models.flat import flatten
from flce.models.frozen import FrozenWatch
from flce.training.job import Job
from flce.training.trainer import StepNumbers, fit


def fit_with_trainer(job: Job, start: Tensor, steps: StepNumbers) -> Tensor:
    """Train from a flat model for one Lightning epoch over `steps`, and return the flat result."""
    if not len(steps):
        return start.clone()
    model, proximal = model_at(job, start), job.strategy.proximal
    watch = FrozenWatch(model)
    batches = StepNumbers(starmap(feed_of(model).batch, steps), len(steps))
    fit(model, batches, job.device, [_NoValidation(), *([_ProximalTerm(proximal)] if proximal else [])])
    watch.check(model)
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
        self.anchors = {p: p.detach().clone() for p in module.parameters() if p.requires_grad}

    def on_after_backward(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        for parameter, anchor in self.anchors.items():
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - anchor, alpha=self.strength)
