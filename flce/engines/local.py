"""The rules of local training and of prediction that every engine keeps for a model of any kind."""

import copy
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from flce.errors import InputError
from flce.models.catalogue import is_built_in
from flce.models.flat import load
from flce.models.randomness import seeded
from flce.models.user_code import blame
from flce.training.batches import Batches
from flce.training.job import Job

TEST_ROWS = 1024
"""Test rows in one call of a model."""


def model_at(job: Job, params: Tensor) -> pl.LightningModule:
    """Return a new copy of the model, so that nothing that it remembers passes between trainings."""
    model = copy.deepcopy(job.model).to(job.device)
    load(model, params)
    return model


def step_rows(job: Job, batches: Batches) -> list[slice]:
    """Return each step's part of `batches.order`, but for single rows if BatchNorm1d would refuse them."""
    normalised = any(isinstance(layer, nn.BatchNorm1d) and layer.training for layer in job.model.modules())
    if normalised and job.training.batch_size == 1:
        raise InputError("BatchNorm1d cannot train on single rows. Raise --batch-size.")
    bounds = batches.bounds.tolist()
    return [slice(*pair) for pair in pairwise(bounds) if pair[1] - pair[0] > normalised]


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
        return torch.cat([forward(part.clone()) for part in features.split(TEST_ROWS)], dim=-2).float()


def _blame_own(job: Job, what: str, remedy: str = "") -> AbstractContextManager[None]:
    return nullcontext() if is_built_in(job.training) else blame(what, remedy)
