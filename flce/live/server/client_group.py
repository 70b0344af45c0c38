"""Clients at their own sites, behind the two interfaces that pooled ones have: for rounds, and for steps."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.engines.engine import Engine
from flce.engines.guarded import GuardedEngine
from flce.evaluators.stepwise.group import StepGroup
from flce.federated.client_group import ClientGroup
from flce.live.protocol.payload import ModelPayload
from flce.live.server.asking import SiteAsker
from flce.live.server.federation import LiveFederation
from flce.models.stepwise.model import Parts, StepModel
from flce.scoring.sites.report import Report, ReportForm
from flce.training.job import Job
from flce.training.threads import torch_threads


class LiveGroup(ClientGroup):
    engine_name = "live"
    averages_updates = True

    def __init__(self, job: Job, federation: LiveFederation, n_games: int, engine: str) -> None:
        """`n_games` such groups, of all seeds and folds, share each message. `engine` is the server's own."""
        self.payload, self.federation, self._engine_choice = ModelPayload(job), federation, engine
        self.sites = SiteAsker(
            federation, self.payload.training, self.payload.layout, job.own_metric, n_games
        )
        super().__init__(job, self.sites.members)
        limits = [federation.connection.limits[name].max_models for name in federation.test_sites]
        if limits and not any(limits):
            self.floats_per_scoring = federation.connection.transport.floats_per_scoring // n_games

    @cached_property
    def engine(self) -> Engine:  # type: ignore[override]
        assert self.federation.test is not None
        return GuardedEngine(self._engine_choice, self.job, [self.federation.test])

    def capacity(self, *, mean_only: bool = False) -> int:
        return self.sites.capacity(4 * self.payload.size)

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
        return self.sites.reports(self._sent(params), form)

    def order_test_rows(self, params: Tensor) -> dict[str, np.ndarray]:
        return self.sites.order_test_rows(self._sent(params))

    def order_training_rows(self, model: Tensor) -> np.ndarray:
        return self.sites.order_training_rows(self._sent(model[None])[0])

    def limit_threads(self) -> AbstractContextManager[None]:
        """The server only adds updates up. Idle threads would spin on cores that clients may share."""
        return torch_threads(1)

    def _train(
        self, params: Tensor, members: np.ndarray, number: int
    ) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Yield each client's position, the coalitions that hold it, and its update for each of them."""
        expected = {"updates": ("float32", (self.payload.size,))}
        for client, rows, sent in self.sites.train(self._sent(params), members, number, expected):
            if not np.isfinite(sent["updates"]).all():
                site = self.federation.trainees[self.names[client]].site
                self.federation.connection.reject(site)
                raise InputError(
                    f"Client {site!r} sent updates that are not finite in round {number}: its training "
                    f"diverged. Lower --lr (now {self.job.training.lr:g}), or check its data."
                )
            whole = torch.from_numpy(self.payload.whole_updates(sent["updates"]))
            yield client, torch.from_numpy(rows).to(params.device), whole.to(params.device)

    def _sent(self, params: Tensor) -> np.ndarray:
        return self.payload.shrink(params.cpu().numpy())


class LiveSteps(StepGroup):
    def __init__(self, model: StepModel, sites: SiteAsker) -> None:
        super().__init__(model, sites.members)
        self.sites = sites

    def ask(
        self, models: np.ndarray, members: np.ndarray, step: int
    ) -> Iterator[tuple[int, np.ndarray, Parts]]:
        return self.sites.train(models, members, step, self.model.shapes(step))

    def reports(self, models: np.ndarray, form: ReportForm) -> dict[str, Report]:
        return self.sites.reports(models, form)

    def order_test_rows(self, models: np.ndarray) -> dict[str, np.ndarray]:
        return self.sites.order_test_rows(models)

    def order_training_rows(self, model: np.ndarray) -> np.ndarray:
        return self.sites.order_training_rows(model)
