"""A live federation as something to value."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.game import Game, Profiles
from flce.core.options import describe
from flce.core.progress import Progress
from flce.core.shard_ownership import ShardOwnership
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.evaluators.federated import FederatedEvaluator
from flce.live.server.client_group import LiveGroup
from flce.live.server.costs import affordable_coalitions, announce_costs
from flce.live.server.federation import LiveFederation
from flce.live.server.portions import cut_into_shards, halve
from flce.models.catalogue import is_built_in
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet
from flce.sources.settings import Settings
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training
from flce.valuing.training_sources import TrainingSource
from flce.valuing.uncertainty.precision import FIRST_REPEATS

T = TypeVar("T")
SEEDS_AT_ONCE = 32
MOST_BATCHES = 2
"""Each batch of an adaptive method is another pass over the rounds."""
log = logging.getLogger("flce")


class LiveEvaluator(FederatedEvaluator):
    def __init__(self, federation: LiveFederation, clients: LiveGroup, test_set: TestSet | None) -> None:
        super().__init__(clients, test_set)
        self.clients, self._federation = clients, federation
        self.affordable = max(affordable_coalitions(clients), 4 * len(clients.members))

    @cached_property
    def fingerprint(self) -> str:
        """It covers the clients' copies of a user's model, and differs from that of the same rows pooled."""
        model = describe(self.job.training.model)
        holdings = self._federation.holdings.values()
        copies = sorted((held.rows_digest, held.models[model]) for held in holdings if model in held.models)
        codes = {code for _, code in copies}  # If all agree, a newcomer leaves the others' keys as they are.
        versions = copies if len(codes) > 1 else [*codes]
        return digest("live", self.job.fingerprint(self.test_set and self.test_set.digest), versions)

    def seconds(self, n_coalitions: int) -> None:
        """Timing a round would cost an exchange."""


class LiveSource(TrainingSource):
    federation: LiveFederation

    def __init__(self, federation: LiveFederation, settings: Settings, progress: Progress) -> None:
        if settings.scheduler:
            raise InputError(
                "Live clients train at their own sites, so --scheduler has no use. Leave it out."
            )
        self.federation, self._started = federation, time.perf_counter()
        federation.connection.journal = federation.journal if settings.cache else None
        has_test = federation.test is not None or bool(federation.test_sites)
        self.explain_by, self.could_rotate = federation.explain_by, federation.could_rotate
        # Tasks take turns in quick succession, so progress is counted in exchanges and not by each of them.
        super().__init__(federation.names, settings, Progress(), has_test)
        self._overall_progress = progress

    def game(self) -> Game:
        game = super().game()
        game.most_batches = MOST_BATCHES
        return game

    def other_folds(self) -> list[LiveFederation]:
        return self.federation.other_folds()

    def with_half_rows(self, client: str) -> LiveFederation:
        return halve(self.federation, client)

    def in_shards(
        self, owners: Mapping[str, Sequence[str]], shard_rows: int | None, keep_repeats: bool
    ) -> tuple[LiveFederation, ShardOwnership]:
        return cut_into_shards(self.federation, owners, shard_rows, self.settings.seed, keep_repeats)

    def default_budget(self) -> int:
        """A costly model gets three coalitions a client, with which the surrogate is within a few percent."""
        return min(super().default_budget(), max(affordable_coalitions(self._clients), 3 * len(self.clients)))

    def announce(self, n_coalitions: int, n_batches: int) -> None:
        settings = self.settings
        repeats = max(settings.repeats, FIRST_REPEATS if settings.precision else 1)
        if (plan := (n_coalitions, n_batches, repeats)) not in self.federation.announced:
            self.federation.announced.add(plan)
            n_chunks = max(n_batches, math.ceil(n_coalitions / self._clients.capacity()))
            n_passes = n_chunks * math.ceil(repeats / SEEDS_AT_ONCE)
            exchanges = announce_costs(
                self.federation, self._clients, n_coalitions, n_passes, repeats, self._is_under_way()
            )
            if settings.precision:
                log.info("If that does not reach --precision, further passes over the rounds follow.")
            if settings.half_rows:
                log.info("--half-rows then adds about half of that work for each client.")
            self._overall_progress.start("Exchanges with the clients", exchanges)
            self.federation.connection.progress = self._overall_progress

    def each_repeat(self, function: Callable[[int], T], count: int) -> list[T]:
        tasks = [partial(function, repeat) for repeat in range(count)]
        groups = (tasks[first : first + SEEDS_AT_ONCE] for first in range(0, count, SEEDS_AT_ONCE))
        return [result for group in groups for result in self.together(group)]

    def with_costs(self, valuation: Valuation) -> Valuation:
        """Repeats run side by side, so their times do not add up."""
        seconds = min(valuation.seconds, time.perf_counter() - self._started)
        cold_seconds = valuation.cold_seconds * seconds / (valuation.seconds or 1)
        return replace(
            valuation, seconds=seconds, cold_seconds=cold_seconds, traffic=self.federation.traffic()
        )

    def describe(self) -> dict[str, Any]:
        federation = self.federation
        rows = {member.name: member.n_rows for member in federation.members()}
        facts = {"name": "live", "digest": federation.digest, "task": federation.schema.task, "rows": rows}
        noisy = sorted(name for name, held in federation.holdings.items() if held.is_noisy)
        return facts | ({"noisy_clients": noisy} if noisy else {})

    def profiles(self) -> Profiles:
        return self.federation.profiles()

    @property
    def _clients(self) -> LiveGroup:
        assert isinstance(self.evaluator, LiveEvaluator)
        return self.evaluator.clients

    def _make_evaluator(self, training: Training, execution: Execution) -> FederatedEvaluator:
        federation = self.federation
        job = make_job(federation.schema, training, execution.replace(device="cpu"))
        n_seeds = SEEDS_AT_ONCE if self.settings.precision else min(self.settings.repeats, SEEDS_AT_ONCE)
        clients = LiveGroup(job, federation, n_seeds * federation.n_folds, execution.engine)
        _ = clients.payload.training  # A model that cannot be named to the clients is refused here.
        if not is_built_in(training):
            self._check_copies(describe(training.model))
        test_set: TestSet | None = None
        if test := federation.test:
            test_set = ServerTestSet(job.schema, test, job.own_metric)
        elif federation.test_sites:
            test_set = SiteTestSet(job.schema, federation.test_sites, federation.weighting, job.own_metric)
        return LiveEvaluator(federation, clients, test_set)

    def _class_counts(self) -> np.ndarray | None:
        return self.federation.class_counts()

    def _check_copies(self, model: str) -> None:
        """Differing code is only warned of, since another version of Python alone changes its digest."""
        copies: dict[str, list[str]] = {}
        for name, held in self.federation.holdings.items():
            if model not in held.models:
                raise InputError(
                    f"Client {name!r} does not allow {model}. It can join with --allow-model {model}."
                )
            copies.setdefault(held.models[model], []).append(name)
        if len(copies) > 1 and model not in self.federation.announced:
            self.federation.announced.add(model)
            log.warning(
                "The clients' copies of %s differ: %s. Unless only their versions of Python do, the "
                "contributions are wrong. Have them install the same code.",
                model,
                " against ".join(", ".join(names) for names in copies.values()),
            )

    def _is_under_way(self) -> bool:
        """Tell whether an earlier run has done some of the work."""
        grand = self._scores.keys(np.ones((1, len(self.clients)), dtype=bool))
        return self.settings.cache and (
            self.federation.journal.has_earlier_run or not self._scores.missing(grand)
        )

    def _rows(self) -> Federation:
        raise InputError(
            f"The utility {self.utility.name} reads the clients' rows, which stay at their sites. "
            "Use a test metric, cosine-gradient or parameter-distance."
        )
