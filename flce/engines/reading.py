"""Reading a client's or the test set's rows, a batch at a time."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.data.lazy import ModelInputs, read_rows
from flce.models.feeding import feed_of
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
