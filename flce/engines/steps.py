"""The minibatches that a model is given: all of a client's, but for single rows that it cannot train on."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import nn

from flce.core.errors import InputError
from flce.core.memory import is_out_of_memory
from flce.data.federation import Samples
from flce.engines.lightning import fit_with_trainer
from flce.engines.local import Batch, RowReader
from flce.models.catalogue import is_built_in
from flce.models.flat import flatten
from flce.models.frozen import FrozenChangedError
from flce.models.randomness import seeded
from flce.training.batches import Batches
from flce.training.job import Job
from flce.training.trainer import StepNumbers


class StepMaker:
    def __init__(self, job: Job, example: Samples) -> None:
        self._job, self._example = job, example

    def __call__(self, batches: Batches, take: Callable[[slice], Batch]) -> StepNumbers:
        """Return one client's steps. `take` gives the features and targets for a part of `batches.order`."""
        parts = [slice(*ends) for ends in pairwise(batches.bounds.tolist())]
        larger = [part for part in parts if part.stop - part.start > 1]
        if len(larger) < len(parts) and self._needs_several_rows:
            if self._job.training.batch_size == 1:
                raise InputError(
                    "The model cannot train on single rows, as with BatchNorm1d. Raise --batch-size."
                )
            parts = larger
        return StepNumbers(map(take, parts), len(parts))

    @cached_property
    def _needs_several_rows(self) -> bool:
        """Try a step. A single row breaks batch statistics, and code that calls `squeeze()`."""
        if is_built_in(self._job.training):
            return False
        if any(isinstance(layer, nn.BatchNorm1d) and layer.training for layer in self._job.model.modules()):
            return True
        return not self._trains_on(1) and self._trains_on(5)

    def _trains_on(self, n_rows: int) -> bool:
        job, samples = self._job, self._example
        batch = RowReader(job, samples).in_order(np.arange(n_rows) % len(samples))(slice(None))
        start = flatten(job.model).to(job.device)
        try:
            with seeded(0, job.device), torch.enable_grad():
                end = fit_with_trainer(job, start, StepNumbers([batch], 1))
        except FrozenChangedError:
            raise
        except Exception as error:  # Users' code can raise anything.
            if is_out_of_memory(error):
                raise
            return False  # Training reports an error that is not about rows.
        return bool((end.isfinite() | ~start.isfinite()).all())
