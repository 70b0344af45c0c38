"""The rules of local training and of prediction that every engine keeps for a model of any kind."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.core.tasks import DENSE_TASKS
from flce.core.user_code import blame
from flce.data.federation import Samples
from flce.data.lazy import ModelInputs, read_rows
from flce.models.catalogue import is_built_in
from flce.models.feeding import describe_batch, feed_of
from flce.models.flat import difference, load, unflatten
from flce.models.frozen import copy_model, has_large_backbone
from flce.models.outputs import TEST_ROWS, parts_of_test_set
from flce.models.randomness import seeded
from flce.scoring.own_metric import OwnMetric
from flce.scoring.positions import summarise_logits
from flce.training.batches import Batches
from flce.training.job import Job

Batch = tuple[ModelInputs, Tensor]
"""Inputs and targets on the job's device. They are copies, since a model may change them."""


class RowReader:
    def __init__(self, job: Job, samples: Samples) -> None:
        self.samples, self._feed, self._device = samples, feed_of(job.model), job.device

    def in_order(self, order: np.ndarray) -> Callable[[slice], Batch]:
        """Return a function that reads the rows at a part of some positions."""

        def take(part: slice) -> Batch:
            inputs = self._feed.tensors(read_rows(self.samples.features, order[part]), self._device)
            return inputs, torch.as_tensor(self.samples.targets[order[part]], device=self._device)

        return take


def model_at(job: Job, params: Tensor) -> pl.LightningModule:
    """Return a new copy of the model, so that nothing that it remembers passes between trainings."""
    model = copy_model(job.model, job.device)
    load(model, params)
    return model


@contextmanager
def local_training(job: Job, batches: Batches) -> Iterator[None]:
    """Surround one client's training in one round.

    Dropout and the like are seeded from the first minibatch's rows, and so by (seed, round, row count) alone.
    """
    seed = zlib.crc32(next(iter(batches)).astype(np.int64).tobytes(), job.training.seed)
    remedy = describe_batch(job.schema)
    with seeded(seed, job.device), torch.enable_grad(), _blame_own(job, "Training the model", remedy):
        yield


def rows_per_call(job: Job) -> int:
    """Return how many test rows a model is given at once. Where memory may be short, a minibatch's worth."""
    if job.schema.is_lazy or job.schema.task in DENSE_TASKS or has_large_backbone(job.model):
        return min(TEST_ROWS, max(2, job.training.batch_size))
    return TEST_ROWS


def predictions(job: Job, forward: Callable[[ModelInputs], Tensor], rows: RowReader) -> Tensor:
    """Join the outputs (models, rows, outputs) for all rows. For masks and tokens they are summaries."""
    n_rows, outputs = len(rows.samples), []
    take = rows.in_order(np.arange(n_rows))
    with seeded(job.training.seed, job.device), _blame_own(job, "The model's forward on the test set"):
        for inputs, targets in map(take, parts_of_test_set(n_rows, rows_per_call(job))):
            part = forward(inputs).float()
            if job.schema.task in DENSE_TASKS:
                part = torch.stack([_summary(job, logits, targets) for logits in part])
            outputs.append(part)
    return torch.cat(outputs, dim=1)


def _summary(job: Job, logits: Tensor, targets: Tensor) -> Tensor:
    logits = logits.reshape(len(targets), targets[0].numel(), -1)
    summary = summarise_logits(logits, targets, job.schema)
    if isinstance(job.own_metric, OwnMetric):
        return torch.column_stack([summary, job.own_metric.by_row(logits, targets)])
    return summary


def update_of(job: Job, local: Tensor, start: Tensor) -> Tensor:
    """Return a client's change to flat models. A number that starts infinite must stay as it is."""
    if local.device.type == "cpu" and (update := local - start).sum().isfinite():
        return update  # As nearly always, and in a fraction of the time.
    update = difference(local, start)
    if job.has_infinite_state and (moved := ~start.isfinite() & (update != 0)).any():
        name = next(name for name, part in unflatten(job.model, moved.float()).items() if part.any())
        raise InputError(
            f"The model's {name} starts as infinity or NaN and changes in training, so clients' changes "
            "to it cannot be averaged. Start it at a large finite number."
        )
    return update


def _blame_own(job: Job, what: str, remedy: str = "") -> AbstractContextManager[None]:
    return nullcontext() if is_built_in(job.training) else blame(what, remedy)
