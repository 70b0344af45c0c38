"""What a Lightning Trainer does with a module, without one: its steps, its optimiser, its scheduler."""

import inspect
from collections.abc import Iterable
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from flce.data.lazy import ModelInputs
from flce.engines.local import Batch, model_at
from flce.models.feeding import feed_of
from flce.models.flat import flatten
from flce.models.frozen import FrozenWatch, shared_weights
from flce.models.own import overrides
from flce.training.job import Job

TRAINER_HOOKS = (
    "prepare_data", "setup", "configure_model", "configure_callbacks", "on_fit_start", "on_train_start",
    "on_train_epoch_start", "on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer",
    "on_train_batch_start", "on_before_zero_grad", "optimizer_zero_grad", "on_before_backward", "backward",
    "on_after_backward", "on_before_optimizer_step", "configure_gradient_clipping", "optimizer_step",
    "lr_scheduler_step", "on_train_batch_end", "on_train_epoch_end", "on_train_end", "on_fit_end",
)  # fmt: skip
"""Hooks that can change a trained model, and that only a Trainer calls."""


class UnsupportedError(Exception):
    """The model cannot be trained in this way. The message says why."""


class TrainerStandIn:
    """What a module finds as `self.trainer`, since `self.global_step` and `self.logger` read it.

    Lightning has no public way to give a module these without a fit, which costs more than a small model's
    whole round. A module that asks for anything else is trained by a real Trainer.
    """

    current_epoch, logger, loggers = 0, None, ()

    def __init__(self) -> None:
        self.global_step = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        # Not an AttributeError, which `getattr(self.trainer, name, default)` would swallow.
        raise UnsupportedError(f"it reads trainer.{name}")


class Single:
    """One model, from flat parameters (1, params)."""

    def __init__(self, job: Job, params: Tensor) -> None:
        self.job = job
        self.model = model_at(job, params[0])
        self.trainable: list[Tensor] = [p for p in self.model.parameters() if p.requires_grad]
        self._takes_index = len(inspect.signature(self.model.training_step).parameters) > 1
        self._feed, self._progress = feed_of(self.model), TrainerStandIn()
        self.model.trainer = self._progress  # type: ignore[assignment]
        for module in self.model.modules():
            if hasattr(module, "log_dict"):
                vars(module).update(log=_ignore, log_dict=_ignore)

    def fit(self, steps: Iterable[Batch]) -> Tensor:
        """Take a step of a new optimiser for each batch, and return the flat result (lanes, params)."""
        optimiser, scheduler = self.optimiser()
        proximal, watch = self.job.strategy.proximal, FrozenWatch(self.model)
        anchors = [parameter.detach().clone() for parameter in self.trainable] if proximal else []

        def closure() -> Any:
            loss = self.loss(batch, self._progress.global_step)
            optimiser.zero_grad()
            if loss is not None:
                loss.backward()
                for parameter, anchor in zip(self.trainable, anchors, strict=False):
                    if parameter.grad is not None:
                        parameter.grad.add_(parameter.detach() - anchor, alpha=proximal)
            return loss

        for batch in steps:  # noqa: B007 (The closure reads it.)
            optimiser.step(closure)
            if scheduler is not None:
                scheduler.step()
            self._progress.global_step += 1
        watch.check(self.model)
        return self.flat()

    def loss(self, batch: Batch, index: int) -> Tensor | None:
        """Return the step's loss, or None if the module skips this batch."""
        given = self._feed.batch(*batch)
        result: Any = self.model.training_step(*((given, index) if self._takes_index else (given,)))
        return result["loss"] if isinstance(result, dict) else result

    def outputs(self, inputs: ModelInputs) -> Tensor:
        """Return logits or predictions (lanes, rows, outputs)."""
        return self.job.read_outputs(self._feed.call(self.model, inputs))[None]

    def flat(self) -> Tensor:
        return flatten(self.model)[None]

    def optimiser(self) -> tuple[Optimizer, LRScheduler | None]:
        """Return the module's own optimiser, and its scheduler if that acts within an epoch."""
        optimiser, scheduler = _read_optimisers(self.model.configure_optimizers())
        if type(optimiser) in (torch.optim.Adam, torch.optim.AdamW):
            for group in optimiser.param_groups:
                if group["fused"] is None and group["foreach"] is None and not group["differentiable"]:
                    group["fused"] = True
        return optimiser, scheduler


class ChannelsLast(Single):
    """One model whose images keep their channels innermost, which convolutions and pooling prefer."""

    def __init__(self, job: Job, params: Tensor) -> None:
        super().__init__(job, params)
        shared = {tensor: tensor.data for tensor in shared_weights(self.model).values()}
        self.model.to(memory_format=torch.channels_last)
        for tensor, held_once in shared.items():
            tensor.data = held_once


def check_needs_no_trainer(model: pl.LightningModule) -> None:
    if not model.automatic_optimization:
        raise UnsupportedError("it uses manual optimisation")
    for hook in TRAINER_HOOKS:
        if overrides(model, hook):
            raise UnsupportedError(f"it defines {hook}")


def _read_optimisers(given: Any) -> tuple[Optimizer, LRScheduler | None]:
    """Read the forms in which `configure_optimizers` can give one optimiser and at most one scheduler."""
    if isinstance(given, list | tuple) and len(given) == 1:
        given = given[0]
    match given:
        case {"optimizer": Optimizer() as optimiser, **rest}:
            schedule = rest.get("lr_scheduler")
        case [[Optimizer() as optimiser], [schedule]]:
            pass
        case (Optimizer() as optimiser) | [[Optimizer() as optimiser], []]:
            schedule = None
        case _:
            raise UnsupportedError(
                "configure_optimizers does not give one optimiser and at most one scheduler"
            )
    if not isinstance(schedule, dict) or schedule.get("interval") != "step":
        return optimiser, None  # A round is one epoch, and its optimiser is dropped when that ends.
    if isinstance(schedule["scheduler"], ReduceLROnPlateau) or schedule.get("frequency", 1) != 1:
        raise UnsupportedError("its scheduler has a frequency or watches a metric")
    return optimiser, schedule["scheduler"]


def _ignore(*arguments: Any, **keywords: Any) -> None:
    pass
