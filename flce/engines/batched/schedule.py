"""All clients' rows and a round's minibatches, on the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.batched.device import resident, upload
from flce.training.batches import Batches
from flce.training.job import Job


class Schedule:
    """A line per step, client after client. Short minibatches are padded with a blank row of no weight."""

    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        sizes, device = np.array([len(samples) for samples in clients]), job.device
        self.batch_size = min(job.training.batch_size, int(sizes.max()))
        self._first_rows = np.cumsum(sizes) - sizes
        self._blank = int(sizes.sum())
        self.features = torch.zeros(self._blank + 1, math.prod(job.schema.input_shape) + 1, device=device)
        """The last column is 1, which makes the hidden bias one more weight."""
        self._targets = torch.zeros(self._blank + 1, device=device)
        self.features[:, -1] = 1
        for first, samples in zip(self._first_rows.tolist(), clients, strict=True):
            self.features[first : first + len(samples), :-1] = resident(samples.features, device).flatten(1)
            self._targets[first : first + len(samples)] = resident(samples.targets, device)
        lines = int((-(-sizes // self.batch_size)).sum()) * job.training.local_epochs
        self._rows = torch.zeros(lines, self.batch_size, dtype=torch.int64, device=device)
        self._shares = torch.zeros(lines, self.batch_size, device=device)
        self.n_steps = self.first_steps = np.zeros(len(sizes), dtype=np.int64)

    def load(self, batches: Sequence[Batches]) -> None:
        """Send a round's minibatches to the device."""
        self.n_steps = np.array([len(client) for client in batches])
        self.first_steps = np.cumsum(self.n_steps) - self.n_steps
        lengths = np.concatenate([np.diff(client.bounds) for client in batches])[:, None]
        real = np.arange(self.batch_size) < lengths
        rows = np.full(real.shape, self._blank)
        used = (client.order[client.bounds[0] : client.bounds[-1]] for client in batches)
        rows[real] = np.concatenate([order + n for order, n in zip(used, self._first_rows, strict=True)])
        self._rows[: len(rows)] = upload(rows, self._rows.device)
        self._shares[: len(rows)] = upload(real / lengths.astype(np.float32), self._rows.device)

    def minibatches(self, lines: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return features (lines, rows, width), and targets and shares of the loss (lines, 1, 1, rows)."""
        rows = self._rows.index_select(0, lines).view(-1)
        return (
            self.features.index_select(0, rows).view(len(lines), self.batch_size, -1),
            self._targets.index_select(0, rows).view(len(lines), 1, 1, -1),
            self._shares.index_select(0, lines).view(len(lines), 1, 1, -1),
        )
