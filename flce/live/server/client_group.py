"""Clients at their own sites, behind the interface that the federated loop uses for pooled ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.data.split.portions import Portion
from flce.engines.catalogue import choose_engine
from flce.engines.engine import Engine
from flce.federated.client_group import ClientGroup
from flce.live.protocol.messages import Action, StackTask
from flce.live.protocol.payload import ModelPayload
from flce.live.server.connection import malformed
from flce.live.server.federation import LiveFederation
from flce.live.server.questions import Question, Results, Shapes
from flce.scoring.sites.histograms import n_bins
from flce.scoring.sites.report import Report, ReportForm, site_metrics
from flce.training.job import Job
from flce.training.threads import torch_threads

CHUNK_BYTES = 2**30
"""All clients' stacks of one round together, over all the seeds that share it."""
STACK_BYTES = 2**28
"""The same for one client."""


class LiveGroup(ClientGroup):
    engine_name = "live"
    averages_updates = True

    def __init__(self, job: Job, federation: LiveFederation, n_seeds: int, engine: str) -> None:
        """`n_seeds` such groups, of all seeds and folds, share each message. `engine` is the server's own."""
        super().__init__(job, sorted(federation.members(), key=lambda member: (member.digest, member.name)))
        self.payload, self.federation, self._n_seeds = ModelPayload(job), federation, n_seeds
        self._engine_choice, connection = engine, federation.connection
        limits = [connection.limits[name].max_models for name in federation.test_sites]
        if limits and not any(limits):
            self.floats_per_scoring = connection.transport.floats_per_scoring // n_seeds

    @cached_property
    def engine(self) -> Engine:  # type: ignore[override]
        assert self.federation.test is not None
        return choose_engine(self._engine_choice, self.job)(self.job, [self.federation.test])

    def capacity(self, *, mean_only: bool = False) -> int:
        n_parts = max(Counter(trainee.site for trainee in self.federation.trainees.values()).values())
        room = min(STACK_BYTES // n_parts, CHUNK_BYTES // len(self.members)) // self._n_seeds
        schema, extra, numbers = self.job.schema, self.job.own_metric, []
        for site in self.federation.test_sites.values():
            form = ReportForm(schema, site_metrics(schema, extra), in_detail=True, has_sums=True)
            numbers.append(sum(math.prod(shape) for _, shape in form.shapes(site).values()))
        return max(1, room // (4 * max(self.payload.size, schema.n_outputs * 2 * n_bins(schema), *numbers)))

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

    def reports(self, params: Tensor, form: ReportForm) -> dict[str, Report]:
        sites = self.federation.test_sites
        task = self._task("report", sums=form.has_sums, in_detail=form.in_detail)
        reports = self._put_to_all(task, params, {name: form.shapes(site) for name, site in sites.items()})
        for name, report in reports.items():
            if not form.counts_add_up(report, sites[name]):
                self.federation.connection.reject(name)
                raise malformed(name, "its counts do not add up to its test rows")
        return reports

    def order_test_rows(self, params: Tensor) -> dict[str, np.ndarray]:
        expected = {name: {"orders": ("float64", ())} for name in self.federation.test_sites}
        results = self._put_to_all(self._task("order-test"), params, expected)
        return {name: parts["orders"] for name, parts in results.items()}

    def order_training_rows(self, model: Tensor) -> np.ndarray:
        rows = dict.fromkeys(self.names, np.arange(1))
        results = self._put_to_members("order-training", model[None], rows, {"orders": ("float64", (2,))})
        return np.concatenate([results[name]["orders"] for name in self.names])

    def limit_threads(self) -> AbstractContextManager[None]:
        """The server only adds updates up. Idle threads would spin on cores that clients may share."""
        return torch_threads(1)

    def _train(
        self, params: Tensor, members: np.ndarray, number: int
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each client's position, the coalitions that hold it, and its update for each of them."""
        rows = {name: np.flatnonzero(column) for name, column in zip(self.names, members.T, strict=True)}
        expected = {"updates": ("float32", (self.payload.size,))}
        results = self._put_to_members("train", params, rows, expected, round=number)
        for client, name in enumerate(self.names):
            if len(rows[name]):
                if not np.isfinite(update := results[name]["updates"]).all():
                    site = self.federation.trainees[name].site
                    self.federation.connection.reject(site)
                    raise InputError(
                        f"Client {site!r} sent updates that are not finite in round {number}: its training "
                        f"diverged. Lower --lr (now {self.job.training.lr:g}), or check its data."
                    )
                whole = torch.from_numpy(self.payload.whole_updates(update))
                yield client, torch.from_numpy(rows[name]).to(params.device), whole.to(params.device)

    def _task(self, action: Action, **details: Any) -> StackTask:
        details |= {"training": self.payload.training, "layout": self.payload.layout}
        details |= {"deal": self.federation.deal, "fold": self.federation.fold}
        return StackTask(action=action, metric=self.payload.metric, **details)

    def _put_to_all(self, task: StackTask, params: Tensor, expected: Mapping[str, Shapes]) -> Results:
        """Put the same models to each client that a reply is expected from."""
        rows = dict.fromkeys(expected, np.arange(len(params)))
        question = Question(task, self.payload.shrink(params.cpu().numpy()), rows, expected)
        return self.federation.lockstep.ask([question])[0]

    def _put_to_members(
        self, action: Action, params: Tensor, rows: Mapping[str, np.ndarray], expected: Shapes, **details: Any
    ) -> Results:
        """Ask about training rows, by member. A site answers for each of its portions on its own."""
        models = self.payload.shrink(params.cpu().numpy())
        by_portion: dict[Portion, dict[str, str]] = defaultdict(dict)
        for name in (name for name in rows if len(rows[name])):
            site, portion = self.federation.trainees[name]
            by_portion[portion][site] = name
        questions = [
            Question(
                self._task(action, portion=portion, **details),
                models,
                {site: rows[name] for site, name in members.items()},
                dict.fromkeys(members, expected),
            )
            for portion, members in by_portion.items()
        ]
        answers = zip(by_portion.values(), self.federation.lockstep.ask(questions), strict=True)
        return {name: results[site] for members, results in answers for site, name in members.items()}
