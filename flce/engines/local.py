"""The rules of local training and of prediction that every engine keeps for a model of any kind."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.core.user_code import blame
from flce.models.catalogue import is_built_in
from flce.models.flat import difference, load, unflatten
from flce.models.frozen import copy_model
from flce.models.outputs import split_test_rows
from flce.models.randomness import seeded
from flce.training.batches import Batches
from flce.training.job import Job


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
    remedy = (
        "A batch is (features, targets): float32 features, and targets of shape (rows,) that are int64 "
        "classes, or float32 for regression."
    )
    with seeded(seed, job.device), torch.enable_grad(), _blame_own(job, "Training the model", remedy):
        yield


def predictions(job: Job, forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """Join the outputs (..., rows, outputs) for copies of the test rows: a model may change its input."""
    with seeded(job.training.seed, job.device), _blame_own(job, "The model's forward on the test set"):
        return torch.cat([forward(part.clone()) for part in split_test_rows(features)], dim=-2).float()


def update_of(job: Job, local: Tensor, start: Tensor) -> Tensor:
    """Return a client's change to flat models. A number that starts infinite must stay as it is."""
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
