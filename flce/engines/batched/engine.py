"""The batched engine, which hands a job to the fastest path that can train its model."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.batched.device import chunk_memory, threads_for, upload
from flce.engines.batched.general import AnyModule
from flce.engines.batched.mlp import SharedMinibatches
from flce.engines.batched.tiles import Tile
from flce.engines.engine import Engine
from flce.models.flat import state_tensors
from flce.models.mlp import MLP
from flce.training.batches import Batches
from flce.training.job import Job


class BatchedEngine(Engine):
    """Past its `most_coalitions`, a path is no faster, and a killed run only loses more.

    A path's `train` covers the members with tiles, and yields each with its updates (lanes, params). The
    order of the clients depends on the batches alone, so that sums over them round alike.
    """

    name = "batched"

    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        super().__init__(job, clients)
        is_mlp = type(job.model) is MLP and job.schema.is_plain
        self.path = SharedMinibatches(job, clients) if is_mlp else AnyModule(job, clients)

    def capacity(self) -> int:
        """A coalition holds a few copies of its model, and its clients' updates with a working copy."""
        return self._capacity(8 + 2 * len(self.clients))

    def mean_capacity(self) -> int:
        return self._capacity(10)

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        updates = params.new_zeros(*members.shape, params.shape[1])
        for (client, coalitions), update in self._train(params, members, batches):
            with threads_for(update.nbytes):
                updates[upload(coalitions, params.device), client] = update
        return updates

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        mean = torch.zeros_like(params)
        for (client, coalitions), update in self._train(params, weights > 0, batches):
            weight = upload(weights[coalitions, client, None], params.device)
            with threads_for(update.nbytes):
                mean[upload(coalitions, params.device)] += weight * update
        return mean

    @torch.no_grad()
    def predict(self, params: Tensor, rows: Samples) -> Tensor:
        return self.path.predict(params, rows)

    def _capacity(self, copies: int) -> int:
        size = sum(tensor.numel() for tensor in state_tensors(self.job.model).values())
        return max(1, min(self.path.most_coalitions, chunk_memory(self.job.device) // (4 * size * copies)))

    def _train(
        self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]
    ) -> Iterator[tuple[Tile, Tensor]]:
        """Where all coalitions hold one model, as in the first round, a client trains it just once.

        A GPU does without, as the host would have to wait for the comparison.
        """
        if params.device.type == "cpu" and torch.equal(params, params[:1].expand_as(params)):
            anywhere = np.any(members, axis=0, keepdims=True)
            for (client, _), update in self.path.train(params[:1], anywhere, batches):
                coalitions = np.flatnonzero(members[:, client])
                yield Tile(client, coalitions), update.expand(len(coalitions), -1)
        else:
            yield from self.path.train(params, members, batches)
