"""The compiled engine: it shares the kernels' work out among threads."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flce.data.federation import Samples
from flce.engines.compiled.adam import PLANES
from flce.engines.compiled.forward import activations_size
from flce.engines.compiled.jit import announce_compilation
from flce.engines.compiled.layout import aligned_floats, locate_params, make_layout
from flce.engines.compiled.rows import Rows, encode_rows
from flce.engines.compiled.scoring import Scorer
from flce.engines.compiled.threads import share_out
from flce.engines.compiled.training import average_updates, train_client
from flce.engines.compiled.window import Window, make_window
from flce.engines.engine import Engine
from flce.models.flat import flatten
from flce.models.mlp import MLP
from flce.training.batches import Batches
from flce.training.job import Job
from flce.training.metric_names import METRICS

_CHUNK_FLOATS = 2**25
"""The size of a chunk's updates. A strategy may make a few copies of them."""

_CHUNK_WORK = 2e11
"""Multiply-adds per thread in a chunk: some seconds' worth."""

_THREAD_FLOATS = 2**22
"""The size of the blocks that a thread trains together."""

_OUTPUT_FLOATS = 2**18
"""The size of the outputs that a thread scores together."""


class _Piece(NamedTuple):
    """A thread's task: to train some of one client's coalitions."""

    client: int
    coalitions: np.ndarray
    destinations: np.ndarray


class _Workspace(threading.local):
    """Each thread's own buffers."""

    def __init__(self, n_block_floats: int, n_scratch_floats: int) -> None:
        self.blocks = aligned_floats(n_block_floats)
        self.scratch = aligned_floats(n_scratch_floats)
        self.windows: dict[tuple[int, int], Window] = {}


class CompiledEngine(Engine):
    name = "compiled"

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        federation, hidden = job.federation, job.training.hidden
        layout = make_layout(federation.task, math.prod(federation.input_shape), hidden, federation.n_outputs)
        self._layout, self._places = layout, locate_params(layout, hidden)
        self._most_blocks = max(1, _THREAD_FLOATS // (PLANES * layout.size))
        self._workspace = _Workspace(self._most_blocks * PLANES * layout.size, activations_size(layout))

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        if type(job.model) is not MLP:
            return "it trains only the built-in MLP"
        if job.device.type != "cpu":
            return "it runs only on the CPU"
        return None

    @classmethod
    def warm_up(cls, job: Job) -> None:
        """Train and score on two rows of zeros: kernels are compiled for types, not for shapes."""
        federation = job.federation
        rows = Samples(np.zeros((2, *federation.input_shape), np.float32), np.arange(2))
        engine = cls(replace(job, federation=replace(federation, clients={"": rows}, test=rows), threads=1))
        params = flatten(job.model)[None]
        with announce_compilation():
            engine.mean_update(params, np.ones((1, 1), np.float32), [Batches(np.arange(2), np.array([0, 2]))])
            engine._score(params)

    def capacity(self) -> int:
        job, layout = self.job, self._layout
        training, sizes = job.training, job.federation.sizes
        per_row = np.array([len(rows.values) for rows in self._rows]) / sizes + 2 * layout.outputs + 4
        per_step = 8 * (layout.inputs + layout.outputs)  # Adam's root and quotient are slow.
        epoch = (
            2 * sizes * per_row + np.ceil(sizes / training.batch_size) * per_step
        ).sum() * training.hidden
        work = epoch / 2 * training.local_epochs * training.rounds  # A coalition holds half the clients.
        by_time = max(int(_CHUNK_WORK * job.threads / work), 4 * layout.lanes)
        by_memory = _CHUNK_FLOATS // ((len(sizes) + 4) * layout.n_params)
        return max(1, min(by_time, by_memory, 4096))

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        updates = np.zeros((members.size, self._layout.n_params), np.float32)
        self._train(params, members, batches, updates, np.arange(members.size).reshape(members.shape))
        return torch.from_numpy(updates.reshape(*members.shape, self._layout.n_params))

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        members = weights > 0
        updates = np.empty((np.count_nonzero(members), self._layout.n_params), np.float32)
        self._train(params, members, batches, updates, members.cumsum().reshape(members.shape) - 1)
        means = np.empty((len(weights), self._layout.n_params), np.float32)
        average_updates(updates, np.array(weights, np.float32, order="C"), means)
        return torch.from_numpy(means)

    def predict(self, params: Tensor) -> Tensor:
        scorer, models = self._scorer, self._models(params)
        predictions = np.empty((len(models), len(scorer.order), self._layout.outputs), np.float32)

        def run(group: slice) -> None:
            outputs = scorer.outputs(models[group], self._workspace.blocks, self._workspace.scratch)
            predictions[group, scorer.order] = outputs[..., : len(scorer.order)].transpose(0, 2, 1)

        share_out(run, self._groups(len(models)), self.job.threads)
        return torch.from_numpy(predictions)

    def score(self, params: Tensor) -> Tensor:
        has_own_metric = len(self.job.metrics) > len(METRICS[self.job.federation.task])
        return super().score(params) if has_own_metric else self._score(params)

    def _score(self, params: Tensor) -> Tensor:
        scorer, models = self._scorer, self._models(params)
        scores = np.empty((len(models), len(METRICS[self.job.federation.task])))

        def run(group: slice) -> None:
            outputs = scorer.outputs(models[group], self._workspace.blocks, self._workspace.scratch)
            scorer.score(outputs, scores[group])

        share_out(run, self._groups(len(models)), self.job.threads)
        return torch.from_numpy(scores)

    @cached_property
    def _rows(self) -> list[Rows]:
        clients, encoded = self.job.clients, {}

        def run(client: int) -> None:
            encoded[client] = encode_rows(clients[client].features, clients[client].targets)

        share_out(run, np.argsort(-self.job.federation.sizes).tolist(), self.job.threads)
        return [encoded[client] for client in range(len(clients))]

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.job.federation, self._layout, self._places)

    def _models(self, params: Tensor) -> np.ndarray:
        if params.shape[1:] != (self._layout.n_params,):  # Kernels check no bounds.
            raise ValueError(f"Expected models of {self._layout.n_params} parameters, not {params.shape}.")
        return np.ascontiguousarray(params.detach().numpy(), np.float32)

    def _groups(self, n_models: int) -> list[slice]:
        """Split the models to score into whole blocks, evenly among the threads."""
        lanes = self._layout.lanes
        fit = max(1, _OUTPUT_FLOATS // (self._layout.outputs * self._scorer.stride))
        if fit * 64 < lanes:
            size = fit
        else:
            size = lanes * max(1, min(fit // lanes, math.ceil(n_models / lanes / self.job.threads)))
        return [slice(first, first + size) for first in range(0, n_models, size)]

    def _train(
        self,
        params: Tensor,
        members: np.ndarray,
        batches: Sequence[Batches],
        updates: np.ndarray,
        destinations: np.ndarray,
    ) -> None:
        """Write each member's update to the row of `updates` that `destinations` (coalitions, clients) names."""
        models, clients, workspace = self._models(params), self._rows, self._workspace
        lr, proximal = float(self.job.training.lr), float(self.job.strategy.proximal)

        def run(piece: _Piece) -> None:
            rows, steps = clients[piece.client], batches[piece.client]
            order, bounds = np.asarray(steps.order, np.int64), np.asarray(steps.bounds, np.int64)
            shape = 1 << rows.widest.bit_length(), int(np.diff(bounds).max(initial=1))
            shape = shape[0], 1 << (shape[1] - 1).bit_length()
            if shape not in workspace.windows:
                workspace.windows[shape] = make_window(self._layout, *shape)
            train_client(
                self._layout, self._places, rows, order, bounds, lr, proximal,
                models, piece.coalitions, updates, piece.destinations,
                workspace.windows[shape], workspace.blocks, workspace.scratch,
            )  # fmt: skip

        share_out(run, self._pieces(members, batches, destinations), self.job.threads)

    def _pieces(
        self, members: np.ndarray, batches: Sequence[Batches], destinations: np.ndarray
    ) -> list[_Piece]:
        """Cut the work into pieces that shrink towards the end, so that the threads finish together.

        Each piece gathers its client's rows anew, so a client is cut only where it has to be.
        """
        lanes, threads = self._layout.lanes, self.job.threads
        costs = [int(steps.bounds[-1]) + 1 for steps in batches]
        n_blocks = (-(-members.sum(axis=0) // lanes)).tolist()
        remaining = sum(cost * count for cost, count in zip(costs, n_blocks, strict=True))
        pieces = []
        for client in sorted(range(len(costs)), key=lambda client: -costs[client]):
            coalitions = np.flatnonzero(members[:, client])
            targets = destinations[coalitions, client]
            first = 0
            while first < len(coalitions):
                fair = max(1, remaining // (threads * costs[client]))
                count = min(fair, self._most_blocks, n_blocks[client] - first // lanes)
                part = slice(first, first + count * lanes)
                pieces.append(_Piece(client, coalitions[part], targets[part]))
                first, remaining = part.stop, remaining - count * costs[client]
        return pieces
