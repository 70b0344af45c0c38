"""Clients at their own sites, behind the interface that the federated loop uses for pooled ones."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.federated.cohort import Cohort, Member
from flce.federated.divided_rows import Report, counts_add_up, report_shapes
from flce.federated.tallies import Tally, n_bins
from flce.live.connection import malformed
from flce.live.federation import LiveFederation
from flce.live.messages import Action, Task
from flce.live.stacks import Question, Results, Shapes
from flce.live.travel import Travel
from flce.training.job import Job
from flce.training.threads import torch_threads

CHUNK_BYTES = 2**30
"""All clients' stacks of one round together, over all the seeds that share it."""
STACK_BYTES = 2**28
"""The same for one client."""


class LiveClients(Cohort):
    averages_updates = True

    def __init__(self, job: Job, federation: LiveFederation, n_seeds: int) -> None:
        """`n_seeds` is how many such cohorts share each message."""
        members = [
            Member(name, held.n_rows, held.rows_digest, has_one_label=1 in (held.label_shares or ()))
            for name, held in federation.holdings.items()
        ]
        super().__init__(job, sorted(members, key=lambda member: (member.digest, member.name)))
        self.travel, self._federation, self._n_seeds = Travel(job), federation, n_seeds
        connection = federation.connection
        if not any(connection.limits[name].max_models for name in federation.test_sites):
            self.floats_per_scoring = connection.transport.floats_per_scoring // n_seeds

    @property
    def engine_name(self) -> str:
        return "live"

    def capacity(self) -> int:
        room, schema = min(STACK_BYTES, CHUNK_BYTES // len(self.members)) // self._n_seeds, self.job.schema
        reports = (self._report_shapes(name, sums=True).values() for name in self._federation.test_sites)
        numbers = [sum(math.prod(shape) for _, shape in report) for report in reports]
        return max(1, room // (4 * max(self.travel.size, schema.n_outputs * 2 * n_bins(schema), *numbers)))

    def updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        updates = params.new_zeros(*members.shape, params.shape[1])
        for client, rows, update in self._train(params, members, number):
            updates[rows, client] = update
        return updates

    def mean_update(self, params: Tensor, weights: np.ndarray, number: int) -> Tensor:
        mean = torch.zeros_like(params)
        for client, rows, update in self._train(params, weights > 0, number):
            mean.index_add_(0, rows, update.mul_(params.new_tensor(weights[:, client, None])[rows]))
        return mean

    def tally(self, params: Tensor, *, sums: bool) -> dict[str, Tally]:
        schema, sites = self.job.schema, self._federation.test_sites
        expected: dict[str, Any] = {"scores": ("float64", (len(self.job.metrics),))}
        if sums and schema.classes:
            expected["confusion"] = ("int32", (2, len(schema.classes)))
            expected["histograms"] = ("int32", (schema.n_outputs, 2, n_bins(schema)))
        tallies = {
            name: Tally(**parts) for name, parts in self._ask("score", params, sites, expected, sums).items()
        }
        for name, (_, confusion, histograms) in tallies.items():
            if confusion is not None and histograms is not None:
                totals = np.append(confusion[:, 1].sum(axis=1), histograms.sum(axis=(2, 3)))
                if (totals != sites[name].summary.n_rows).any() or min(confusion.min(), histograms.min()) < 0:
                    self._federation.connection.reject(name)
                    raise malformed(name, "its counts do not add up to its test rows")
        return tallies

    def reports(self, params: Tensor, sums: bool) -> dict[str, Report]:
        """Have each client that holds test rows score the models, and sum over its sets of those rows."""
        sites = self._federation.test_sites
        expected = {name: self._report_shapes(name, sums=sums) for name in sites}
        rows = dict.fromkeys(sites, np.arange(len(params)))
        reports = self._put(self._task("report", sums=sums), params, rows, expected)
        for name, report in reports.items():
            if not counts_add_up(report, sites[name].division):
                self._federation.connection.reject(name)
                raise malformed(name, "its counts do not add up to its test rows")
        return reports

    def order_test_rows(self, params: Tensor) -> dict[str, np.ndarray]:
        results = self._ask("order-test", params, self._federation.test_sites, {"orders": ("float64", ())})
        return {name: parts["orders"] for name, parts in results.items()}

    def order_training_rows(self, model: Tensor) -> np.ndarray:
        results = self._ask("order-training", model[None], self.names, {"orders": ("float64", (2,))})
        return np.concatenate([results[name]["orders"] for name in self.names])

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        with self.limit_threads():
            return self._federation.lockstep.together(tasks)

    def limit_threads(self) -> AbstractContextManager[None]:
        """The server only adds updates up. Idle threads would spin on cores that clients may share."""
        return torch_threads(1)

    def _train(
        self, params: Tensor, members: np.ndarray, number: int
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each client's position, the coalitions that hold it, and its update for each of them."""
        rows = {name: np.flatnonzero(column) for name, column in zip(self.names, members.T, strict=True)}
        expected = {name: {"updates": ("float32", (self.travel.size,))} for name in rows}
        results = self._put(self._task("train", round=number), params, rows, expected)
        for client, name in enumerate(self.names):
            if len(rows[name]):
                if not np.isfinite(update := results[name]["updates"]).all():
                    self._federation.connection.reject(name)
                    raise InputError(
                        f"Client {name!r} sent updates that are not finite in round {number}: its training "
                        f"diverged. Lower --lr (now {self.job.training.lr:g}), or check its data."
                    )
                whole = torch.from_numpy(self.travel.whole_updates(update))
                yield client, torch.from_numpy(rows[name]).to(params.device), whole.to(params.device)

    def _ask(
        self, action: Action, params: Tensor, clients: Collection[str], expected: Shapes, sums: bool = False
    ) -> Results:
        """Put the same models to several clients."""
        rows = dict.fromkeys(clients, np.arange(len(params)))
        return self._put(self._task(action, sums=sums), params, rows, dict.fromkeys(clients, expected))

    def _report_shapes(self, name: str, *, sums: bool) -> Shapes:
        division = self._federation.test_sites[name].division
        return report_shapes(division, self.job.schema, len(self.job.metrics), sums=sums)

    def _task(self, action: Action, **details: Any) -> Task:
        travel = self.travel
        return Task(
            action=action, training=travel.training, layout=travel.layout, metric=travel.metric, **details
        )

    def _put(
        self, task: Task, params: Tensor, rows: Mapping[str, np.ndarray], expected: Mapping[str, Shapes]
    ) -> Results:
        return self._federation.lockstep.ask(
            Question(task, self.travel.shrink(params.cpu().numpy()), rows, expected)
        )
