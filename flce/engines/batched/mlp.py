"""The path for flce's MLP: coalitions share minibatches, and clients step together."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.batched.block import Block
from flce.engines.batched.device import resident, step_memory, threads_for, upload
from flce.engines.batched.schedule import Schedule
from flce.engines.batched.tiles import Tile, tiles
from flce.models.flat import count_trainable, unflatten
from flce.training.batches import Batches
from flce.training.job import Job


class SharedMinibatches:
    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        self._job, self._clients = job, clients
        on_gpu = job.device.type == "cuda"
        self.most_coalitions = 16_384 if on_gpu else 256
        # An idle lane costs the CPU as much as a busy one. On a GPU, launches cost more than lanes do.
        self._slack = 4.0 if on_gpu else 1.25
        self._block: Block | None = None
        self._features = cache(lambda rows: resident(rows.features, job.device).flatten(1).float())

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self._job, self._clients)

    @cached_property
    def _lane_bytes(self) -> int:
        """A lane holds weights, gradients, Adam's two moments, its start and its update, and activations."""
        job = self._job
        activations = 2 * (job.training.hidden + job.schema.n_outputs) * self._schedule.batch_size
        return 4 * (6 * count_trainable(job.model) + activations)

    @cached_property
    def _most_lanes(self) -> int:
        return max(1, step_memory(self._job.device, self._job.threads) // self._lane_bytes)

    def train(
        self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]
    ) -> Iterator[tuple[Tile, Tensor]]:
        self._schedule.load(batches)
        longest_first = np.argsort(-self._schedule.n_steps, kind="stable").tolist()
        work = (tile for client in longest_first for tile in tiles(members, client, self._most_lanes))
        for group in pack(work, self._most_lanes, self._slack):
            # While it is in use only this frame holds the block, so that a failure frees its memory.
            block = self._take_block(len(group), max(len(tile.coalitions) for tile in group))
            coalitions = np.stack([np.resize(tile.coalitions, block.width) for tile in group])
            with threads_for(coalitions.size * self._lane_bytes):
                updates = block.train(params[upload(coalitions, params.device)], [t.client for t in group])
            self._block = block
            del block
            for tile, update in zip(group, updates, strict=True):
                yield tile, update[: len(tile.coalitions)]

    def predict(self, params: Tensor, samples: Samples) -> Tensor:
        job, features = self._job, self._features(samples)
        outputs = params.new_empty(len(params), job.schema.n_outputs, len(features))
        room = max(1, min(step_memory(job.device, job.threads), 2**28) // (4 * job.training.hidden))
        rows = min(len(features), room, 1024 if job.device.type == "cpu" else room)
        for models, result in zip(params.split(room // rows), outputs.split(room // rows), strict=True):
            first, first_bias, second, bias = unflatten(job.model, models).values()
            first, first_bias = first.flatten(0, 1), first_bias.reshape(-1, 1)
            for part, target in zip(features.split(rows), result.split(rows, dim=2), strict=True):
                hidden = torch.addmm(first_bias, first, part.T).relu_().unflatten(0, (len(models), -1))
                target.copy_(torch.baddbmm(bias[..., None], second, hidden))
        return outputs.mT

    def _take_block(self, n_tiles: int, width: int) -> Block:
        """Reuse the last block if it fits. On a GPU a wider one will do, as it comes with its graphs."""
        block, self._block = self._block, None
        widest = 2 * width if self._job.device.type == "cuda" else width
        if block is not None and block.n_tiles >= n_tiles and width <= block.width <= widest:
            return block
        del block
        return Block(self._job, self._schedule, n_tiles, width)


def pack(work: Iterable[Tile], most_lanes: int, slack: float) -> Iterator[list[Tile]]:
    """Group consecutive tiles, while padding them to one width fits and grows them by at most `slack`."""
    group: list[Tile] = []
    busy = width = 0
    for tile in work:
        lanes = len(tile.coalitions)
        if group and (len(group) + 1) * max(width, lanes) > min(most_lanes, slack * (busy + lanes)):
            yield group
            group, busy, width = [], 0, 0
        group.append(tile)
        busy, width = busy + lanes, max(width, lanes)
    if group:
        yield group
