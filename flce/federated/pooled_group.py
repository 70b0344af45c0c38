"""Clients whose rows are all in this process, so that one engine trains them together."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from flce.core.member import Member
from flce.data.cheats import claimed_rows, free_ride_deviation
from flce.data.federation import Samples
from flce.engines.catalogue import choose_engine
from flce.engines.engine import Engine
from flce.engines.guarded import GuardedEngine
from flce.engines.reference import predict_rows
from flce.federated.client_group import ClientGroup
from flce.federated.simulated_cheats import Cheaters
from flce.scoring.concordance import auc_with_variance, concordance, sample_to_order
from flce.scoring.sites.divided_rows import DividedRows
from flce.scoring.sites.report import Report, ReportForm
from flce.training.batches import Batches, shuffled_batches
from flce.training.device import falling_back
from flce.training.job import Job


class PooledGroup(ClientGroup):
    """Does the clients' side of a round: minibatches, training, simulated cheats, clipping and noise."""

    def __init__(
        self, job: Job, clients: Mapping[str, Samples], engine: str, tests: Mapping[str, DividedRows] = {}
    ) -> None:
        """`tests` has the test rows of each client that holds some."""
        members = [
            Member(name, claimed_rows(len(rows), rows.cheat), rows.digest, not np.ptp(rows.targets))
            for name, rows in clients.items()
        ]
        super().__init__(job, members)
        self._rows, self._engine_choice = list(clients.values()), engine
        self.pooled_rows, self._tests = self._rows, tests
        self._free_ride_noise = [free_ride_deviation(rows.cheat) or 0.0 for rows in self._rows]
        self._cheaters = Cheaters(job, self._rows, self.draws)
        self.averages_updates = not (self._cheaters.cheats or job.training.clip_norm)

    @cached_property
    def engine_name(self) -> str:  # type: ignore[override]
        if self.job.device.type == "cuda" and self.job.device_is_auto:
            return self.engine.name  # Only a trial tells whether the job stays on the GPU.
        return choose_engine(self._engine_choice, self.job).name

    @cached_property
    def engine(self) -> Engine:  # type: ignore[override]
        """The engine is started on first use, so a fully cached valuation on the CPU never starts it."""
        return GuardedEngine(self._engine_choice, self.job, self._rows)

    @property
    def device(self) -> torch.device:
        return self.engine.job.device if self.job.device.type == "cuda" else self.job.device

    def capacity(self, *, mean_only: bool = False) -> int:
        return self.engine.mean_capacity() if mean_only else self.engine.capacity()

    def updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        training, trainers = self.job.training, members.copy()
        trainers[:, self._cheaters.idle] = False
        updates = self.engine.updates(params, trainers, self.batches(number))
        trainable = updates[..., : self.job.n_trainable]
        if self._cheaters.cheats:
            self._cheaters.alter(updates, params, members, trainers, number)
        if any(self._free_ride_noise):
            self._add_noise(trainable, members & ~trainers, self._free_ride_noise, b"free ride", number)
        if limit := training.clip_norm:
            clip(trainable, limit)
            if deviation := training.noise_multiplier * limit:
                self._add_noise(trainable, members, [deviation] * members.shape[1], b"privacy", number)
        return updates

    def mean_update(self, params: Tensor, weights: np.ndarray, number: int) -> Tensor:
        return self.engine.mean_update(params, weights, self.batches(number))

    def rounds_at_once(self, members: np.ndarray) -> int:
        return self.engine.rounds_at_once(members)

    def average_rounds(self, params: Tensor, weights: np.ndarray, numbers: range) -> Tensor:
        return self.engine.average_rounds(params, weights, [self.batches(number) for number in numbers])

    def reports(self, params: Tensor, form: ReportForm) -> dict[str, Report]:
        score, predict = self.engine.score, self.engine.predict_in_groups
        return {
            name: test.report(score(params, test.rows), predict(params, test.rows), form)
            for name, test in self._tests.items()
        }

    def order_test_rows(self, params: Tensor) -> dict[str, np.ndarray]:
        return {name: concordances(self.engine, params, test.rows) for name, test in self._tests.items()}

    def order_training_rows(self, model: Tensor) -> np.ndarray:
        def orders(device: torch.device) -> np.ndarray:
            job, samples = replace(self.job, device=device), map(sample_to_order, self._rows)
            outputs = ((predict_rows(job, model, rows), rows.targets) for rows in samples)
            return np.array([auc_with_variance(own, targets, job.schema) for own, targets in outputs])

        return falling_back(orders, self.device, is_auto=self.job.device_is_auto)

    def limit_threads(self) -> AbstractContextManager[None]:
        return self.engine.job.limit_threads()  # An engine may keep the threads for its own kernels.

    def _add_noise(
        self, updates: Tensor, senders: np.ndarray, deviations: list[float], purpose: bytes, number: int
    ) -> None:
        for rows, client, rng in self.draws.each(purpose, senders, number):
            noise = deviations[client] * rng.standard_normal(updates.shape[2], dtype=np.float32)
            updates[rows, client] += torch.as_tensor(noise, device=updates.device)

    def batches(self, number: int) -> list[Batches]:
        batches = [shuffled_batches(len(rows), number, self.job.training) for rows in self._rows]
        if chance := self.job.strategy.partial_work:
            for client, whole in enumerate(batches):
                rng = self.draws.generator(b"straggler", client, number)
                if rng.random() < chance and len(whole) > 1:
                    bounds = whole.bounds[: rng.integers(1, len(whole)) + 1]
                    batches[client] = Batches(whole.order[: bounds[-1]], bounds)
        return batches


def clip(updates: Tensor, limit: float) -> None:
    """Scale each update (..., params) down, in place, to at most this Euclidean length."""
    updates *= limit / updates.norm(dim=-1, keepdim=True).clamp(min=limit)


def concordances(engine: Engine, params: Tensor, rows: Samples) -> np.ndarray:
    """Return the share of pairs of rows that each model puts in the right order."""
    groups = engine.predict_in_groups(params, rows)
    return np.concatenate([concordance(outputs, rows.targets, engine.job.schema) for outputs in groups])
