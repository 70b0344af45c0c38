"""What flce's own models share: the task's loss and a plain Adam."""

import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.core.tasks import AnyTask
from flce.models.losses import task_loss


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
