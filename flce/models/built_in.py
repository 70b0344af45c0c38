"""What flce's own models share: the task's loss and a plain Adam."""

import pytorch_lightning as pl
import torch
from torch import Tensor
from torch.nn import functional

from flce.core.tasks import ARRAY_METRICS, AnyTask
from flce.models.losses import array_loss


def task_loss(task: AnyTask, outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean cross-entropy of logits (rows, outputs), or the mean squared error."""
    if task in ARRAY_METRICS:
        return array_loss(task, outputs, targets)
    if task == "multiclass":
        return functional.cross_entropy(outputs, targets)
    if task == "binary":
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], targets.to(outputs.dtype))
    return functional.mse_loss(outputs[:, 0], targets)


class BuiltInModel(pl.LightningModule):
    """A subclass defines `forward`, from a batch of features to (rows, outputs)."""

    def __init__(self, task: AnyTask, lr: float) -> None:
        super().__init__()
        self.task = task
        self.lr = lr

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        features, targets = batch
        return task_loss(self.task, self(features), targets)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=self.lr)
