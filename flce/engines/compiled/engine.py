"""The compiled engine: it shares the kernels' work out among threads."""

import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from flce.core.tasks import TASK_METRICS
from flce.data.federation import Samples
from flce.engines.compiled.adam import PLANES
from flce.engines.compiled.jit import announce_compilation
from flce.engines.compiled.layout import aligned_floats
from flce.engines.compiled.network import Network, make_network, why_not_compiled
from flce.engines.compiled.rows import PackedRows
from flce.engines.compiled.schedule import Piece, cut_clients, cut_evenly, cut_pieces, number_updates
from flce.engines.compiled.scoring import CompiledScorer
from flce.engines.compiled.threads import share_out
from flce.engines.compiled.training import add_updates, train_client
from flce.engines.compiled.window import Window, make_window
from flce.engines.engine import Engine
from flce.models.flat import flatten
from flce.scoring.own_metric import OwnMetric
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.training.batches import Batches, shuffled_batches
from flce.training.job import Job

_CHUNK_FLOATS = 2**25
"""The size of a chunk's updates. A strategy may make a few copies of them."""

_GROUP_FLOATS = 2**23
"""The size of the updates that are held until they have been added to their coalitions' means."""

_CHUNK_WORK = 2e11
"""Multiply-adds per thread in a chunk: some seconds' worth."""

_THREAD_FLOATS = 2**22
"""The size of the blocks that a thread trains together."""

_OUTPUT_FLOATS = 2**18
"""The size of the outputs that a thread scores together."""

_ROWS_PER_STEP = 16
"""About how many rows take as long as Adam's step, or as copying a block in and out."""

_SHARED_FLOATS = 2**20
"""Averaging fewer floats than this takes less time than waking another thread."""

_SHARED_OUTPUTS = 2**15
"""The same for scoring fewer outputs than this."""

_BRIEF_WORK = 1e8
"""Multiply-adds in a round that takes only a few times as long as Python's work between two rounds."""

_TRAIL_FLOATS = 10**6
"""The size of the models of several brief rounds."""

_warm: set[tuple[str, type]] = set()
"""The tasks and kinds of model whose kernels are loaded."""


class _Workspace(threading.local):
    """Each thread's own buffers. They grow only as needed, because fresh pages are slow to touch."""

    def __init__(self, network: Network, batch_size: int) -> None:
        layout = network.layout
        self.blocks = aligned_floats(PLANES * layout.size)
        self.scratch = aligned_floats(network.scratch)
        self._make_window = partial(make_window, layout, batch_size)
        self.updates = np.empty((0, layout.n_params), np.float32)
        self.schedule: tuple[object, list[Piece]] = None, []

    @cached_property
    def window(self) -> Window:
        """An engine that only scores needs none."""
        return self._make_window()


class CompiledEngine(Engine):
    name = "compiled"

    def __init__(self, job: Job, clients: Sequence[Samples]) -> None:
        # Torch's idle threads spin on the cores that the kernels need, so it gets them only for real work.
        torch_has_work = not job.strategy.averages or isinstance(job.own_metric, OwnMetric)
        super().__init__(job if torch_has_work else replace(job, threads=1), clients)
        self._threads = job.threads
        self._network = network = make_network(job)
        self._layout = layout = network.layout
        self._most_blocks = max(1, _THREAD_FLOATS // (PLANES * layout.size))
        self._workspace = _Workspace(network, job.training.batch_size)
        self._scorer = cache(partial(CompiledScorer, job.schema, network))

    @classmethod
    def obstacle(cls, job: Job) -> str | None:
        if not job.schema.is_plain:
            return "it needs features that are one array in memory, and one target a row"
        if job.device.type != "cpu":
            return "it runs only on the CPU"
        return why_not_compiled(job)

    @classmethod
    def warm_up(cls, job: Job) -> None:
        """Train and score on two rows of zeros: kernels are compiled for types, not for shapes."""
        if (kind := (job.schema.task, type(job.model))) in _warm:
            return
        rows = Samples(np.zeros((2, *job.schema.input_shape), np.float32), np.arange(2))
        engine = cls(replace(job, threads=1), [rows])
        params = flatten(job.model)[None]
        with announce_compilation():
            engine.mean_update(params, np.ones((1, 1), np.float32), [shuffled_batches(2, 1, job.training)])
            engine._score(params, rows)
        _warm.add(kind)

    def capacity(self) -> int:
        by_memory = _CHUNK_FLOATS // ((len(self._work) + 4) * self._layout.n_params)
        return max(1, min(self.mean_capacity(), by_memory))

    def mean_capacity(self) -> int:
        work = self._work.sum() / 2 * self.job.training.rounds  # A coalition holds half the clients.
        by_time = max(int(_CHUNK_WORK * self._threads / work), 4 * self._layout.lanes)
        return max(1, min(by_time, _CHUNK_FLOATS // (12 * self._layout.n_params), 4096))

    def updates(self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        updates = np.zeros((members.size, self._layout.n_params), np.float32)
        self._train(self._models(params), members, batches, self._rows, updates, self._threads, compact=False)
        return torch.from_numpy(updates.reshape(*members.shape, self._layout.n_params))

    def mean_update(self, params: Tensor, weights: np.ndarray, batches: Sequence[Batches]) -> Tensor:
        models, weights = self._models(params), np.array(weights, np.float32, order="C")
        means = np.empty_like(models)
        self._average(models, weights, batches, means, self._threads)
        return torch.from_numpy(means)

    def rounds_at_once(self, members: np.ndarray) -> int:
        brief = members.sum(axis=0) @ self._work < _BRIEF_WORK
        return max(1, _TRAIL_FLOATS // (len(members) * self._layout.n_params)) if brief else 1

    def average_rounds(
        self, params: Tensor, weights: np.ndarray, batches: Sequence[Sequence[Batches]]
    ) -> Tensor:
        """Give each thread some coalitions for all the rounds, so that none has to wait for another."""
        models, weights = self._models(params), np.array(weights, np.float32, order="C")
        trail = np.empty((len(batches), *models.shape), np.float32)

        def run(group: slice) -> None:
            before = models[group]
            for steps, after in zip(batches, trail[:, group], strict=True):
                self._average(before, weights[group], steps, after, threads=1)
                before = np.add(before, after, out=after)

        n_groups = max(1, min(self._threads, len(models) // (4 * self._layout.lanes)))
        share_out(run, cut_evenly((weights > 0) @ self._work, n_groups), self._threads)
        return torch.from_numpy(trail)

    def predict(self, params: Tensor, rows: Samples) -> Tensor:
        scorer, models = self._scorer(rows), self._models(params)
        predictions = np.empty((len(models), len(scorer.order), self._layout.outputs), np.float32)

        def run(group: slice) -> None:
            outputs = scorer.outputs(models[group], self._workspace.blocks, self._workspace.scratch)
            predictions[group, scorer.order] = outputs[..., : len(scorer.order)].transpose(0, 2, 1)

        share_out(run, self._groups(len(models), scorer), self._threads)
        return torch.from_numpy(predictions)

    def score(self, params: Tensor, rows: Samples) -> Tensor:
        return self._score(params, rows) if self.job.own_metric is None else super().score(params, rows)

    def score_in_detail(self, params: Tensor, rows: Samples, test_set: ServerTestSet) -> np.ndarray:
        if isinstance(self.job.own_metric, OwnMetric):  # A user's function may not be safe in threads.
            return super().score_in_detail(params, rows, test_set)
        compiled, models, extra = self._scorer(rows), self._models(params), self.job.own_metric
        entries = np.empty((len(models), test_set.breakdown.size, len(test_set.metrics)))
        places, targets = compiled.order.argsort()[test_set.order], torch.tensor(rows.targets[test_set.order])

        def run(group: slice) -> None:
            outputs = compiled.outputs(models[group], self._workspace.blocks, self._workspace.scratch)
            ordered = outputs.take(places, axis=2)
            scores = np.zeros((len(outputs), len(TASK_METRICS[self.job.schema.task])))
            compiled.score(outputs, scores, with_auc="auc" in test_set.wanted)
            if extra:
                further = extra(torch.from_numpy(ordered).mT, targets, self.job.schema)
                scores = np.column_stack([scores, further])
            entries[group] = test_set.break_down_ordered(ordered, scores)

        share_out(run, self._groups(len(models), compiled), self._threads)
        return entries

    def _score(self, params: Tensor, rows: Samples) -> Tensor:
        scorer, models = self._scorer(rows), self._models(params)
        scores = np.empty((len(models), len(TASK_METRICS[self.job.schema.task])))

        def run(group: slice) -> None:
            outputs = scorer.outputs(models[group], self._workspace.blocks, self._workspace.scratch)
            scorer.score(outputs, scores[group])

        share_out(run, self._groups(len(models), scorer), self._threads)
        return torch.from_numpy(scores)

    @cached_property
    def _rows(self) -> list[PackedRows]:
        clients, encoded = self.clients, {}

        def run(client: int) -> None:
            encoded[client] = self._network.encode(clients[client].features, clients[client].targets)

        share_out(run, np.argsort(-self.sizes).tolist(), self._threads)
        return [encoded[client] for client in range(len(clients))]

    @cached_property
    def _work(self) -> np.ndarray:
        """Each client's multiply-adds in a round of one coalition."""
        network, training, sizes = self._network, self.job.training, self.sizes
        values = np.array([len(rows.values) for rows in self._rows])
        steps = np.ceil(sizes / min(training.batch_size, sizes.max()))
        by_rows = values * network.work_per_value + sizes * network.work_per_row
        return (by_rows + steps * 8 * self._layout.n_params) * training.local_epochs  # Adam's step is slow.

    def _models(self, params: Tensor) -> np.ndarray:
        if params.shape[1:] != (self._layout.n_params,):  # Kernels check no bounds.
            raise ValueError(f"Expected models of {self._layout.n_params} parameters, not {params.shape}.")
        return np.ascontiguousarray(params.detach().numpy(), np.float32)

    def _groups(self, n_models: int, scorer: CompiledScorer) -> list[slice]:
        """Split the models to score into whole blocks, evenly among the threads."""
        lanes = self._layout.lanes
        fit = max(1, _OUTPUT_FLOATS // (self._layout.outputs * scorer.stride))
        if fit * 64 < lanes:  # A whole block's outputs would take too much memory.
            return _split(n_models, fit)
        threads = min(self._threads, 1 + n_models * scorer.stride // _SHARED_OUTPUTS)
        n_blocks = min(max(1, fit // lanes), math.ceil(n_models / lanes / threads))
        return _split(n_models, lanes * n_blocks)

    def _average(
        self,
        models: np.ndarray,
        weights: np.ndarray,
        batches: Sequence[Batches],
        out: np.ndarray,
        threads: int,
    ) -> None:
        """Write each coalition's mean update to `out`."""
        if weights.shape[1] != len(self._rows):
            raise ValueError(f"Expected a row of members per model and a column per client: {weights.shape}.")
        out[:] = 0
        for clients in cut_clients(weights > 0, max(1, _GROUP_FLOATS // self._layout.n_params)):
            self._add_mean(models, np.ascontiguousarray(weights[:, clients]), batches, clients, out, threads)

    def _add_mean(
        self,
        models: np.ndarray,
        weights: np.ndarray,
        batches: Sequence[Batches],
        clients: slice,
        out: np.ndarray,
        threads: int,
    ) -> None:
        """Train some of the clients, and add their weighted updates to `out`."""
        members, workspace, n_params = weights > 0, self._workspace, self._layout.n_params
        if len(workspace.updates) < (n_members := int(np.count_nonzero(members))):
            workspace.updates = np.empty((n_members, n_params), np.float32)
        updates = workspace.updates
        self._train(models, members, batches[clients], self._rows[clients], updates, threads, compact=True)

        n_parts = min(threads, n_members * n_params // _SHARED_FLOATS + 1)
        if n_parts == 1:
            add_updates(updates, weights, out)
            return

        def average(part: slice) -> None:
            add_updates(updates[np.count_nonzero(members[: part.start]) :], weights[part], out[part])

        share_out(average, _split(len(weights), math.ceil(len(weights) / n_parts)), threads)

    def _train(
        self,
        models: np.ndarray,
        members: np.ndarray,
        batches: Sequence[Batches],
        clients: Sequence[PackedRows],
        out: np.ndarray,
        threads: int,
        *,
        compact: bool,
    ) -> None:
        """Write each member's update to its row of `out`, as `number_updates` numbers them."""
        layout, network, workspace = self._layout, self._network, self._workspace
        lr, proximal = float(self.job.training.lr), float(self.job.strategy.proximal)
        if members.shape != (len(models), len(clients)):
            raise ValueError(f"Expected a row of members per model and a column per client: {members.shape}.")
        if len(models) > 1 and models[0, -1] == models[-1, -1] and (models[0] == models).all():
            # In the first round all coalitions hold the same model, so each client trains only once.
            once = np.empty((len(clients), layout.n_params), np.float32)
            self._train(
                models[:1], np.any(members, 0, keepdims=True), batches, clients, once, threads, compact=False
            )
            for client, rows in enumerate(number_updates(members, compact).T):
                out[rows[members[:, client]]] = once[client]
            return

        def train(piece: Piece) -> None:
            steps, n_blocks = batches[piece.client], -(-len(piece.coalitions) // layout.lanes)
            if len(workspace.blocks) < (size := n_blocks * PLANES * layout.size):
                workspace.blocks = aligned_floats(size)
            train_client(
                layout, network.layers, network.places, clients[piece.client], steps.order, steps.bounds,
                lr, proximal, models, piece.coalitions, out, piece.destinations,
                workspace.window, workspace.blocks, workspace.scratch,
            )  # fmt: skip

        share_out(train, self._pieces(members, batches, compact, threads), threads)

    def _pieces(
        self, members: np.ndarray, batches: Sequence[Batches], compact: bool, threads: int
    ) -> list[Piece]:
        """Cut the work up, or reuse the last round's pieces: they seldom change."""
        costs = [int(steps.bounds[-1]) + _ROWS_PER_STEP * (len(steps) + 1) for steps in batches]
        key, (last_key, pieces) = (members.tobytes(), costs, compact, threads), self._workspace.schedule
        if key != last_key:
            limits = {"lanes": self._layout.lanes, "most_blocks": self._most_blocks, "threads": threads}
            pieces = cut_pieces(members, number_updates(members, compact), costs, **limits)
            self._workspace.schedule = key, pieces
        return pieces


def _split(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, max(1, size))]
