"""Running a live valuation's tasks side by side, so that they share each exchange with the sites."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from flce.clients.scheduler import SideBySide
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.evaluators.scores import Scores
from flce.live.server.costs import Workload, affordable_coalitions, announce_costs, bearable_games
from flce.live.server.evaluators import LiveEvaluator, LiveStepEvaluator
from flce.live.server.federation import LiveFederation
from flce.settings import Settings
from flce.training.threads import torch_threads

T = TypeVar("T")
SEEDS_AT_ONCE = 32
log = logging.getLogger("flce")


class LiveScheduler(SideBySide):
    most_batches = 2
    """Each batch of an adaptive method is another pass over the rounds."""

    def __init__(self, federation: LiveFederation, settings: Settings, progress: Progress, size: int) -> None:
        # Tasks take turns in quick succession, so progress is counted in exchanges and not by each of them.
        super().__init__(federation.lockstep, Progress(), SEEDS_AT_ONCE, size)
        self._federation, self._settings, self._overall_progress = federation, settings, progress
        self._repeats = settings.repeats
        # A site that refuses a message ends the valuation. After the valuation, it ends only the other work.
        self.has_room = not any(limits.caps_work for limits in federation.connection.limits.values())
        federation.connection.journal = federation.journal if settings.cache else None

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        with torch_threads(1):  # The server only adds updates up. Idle threads would spin on shared cores.
            return super().together(tasks)

    alongside = together

    def each_repeat(self, tasks: Sequence[Callable[[], T]], *, retrains: bool) -> list[T]:
        self._repeats = len(tasks)
        return super().each_repeat(tasks, retrains=retrains)

    def most_games(self, n_coalitions: int, scores: Scores) -> float:
        return bearable_games(_workload(scores), n_coalitions)

    def limit_budget(self, budget: int, scores: Callable[[], Scores]) -> int:
        """A costly model gets three coalitions a client, with which the surrogate is within a few percent."""
        load = _workload(scores())
        return min(budget, max(affordable_coalitions(load), 3 * len(load.sites.members)))

    def announce(self, n_coalitions: int, n_batches: int, scores: Callable[[], Scores]) -> None:
        federation, settings, load = self._federation, self._settings, _workload(scores())
        repeats = self._repeats
        if (plan := (n_coalitions, n_batches, repeats)) in federation.announced:
            return
        federation.announced.add(plan)
        n_chunks = max(n_batches, math.ceil(n_coalitions / load.capacity()))
        n_turns = n_chunks * math.ceil(repeats / self.seeds_at_once)
        is_under_way = settings.cache and (federation.journal.has_earlier_run or _has_grand(scores()))
        exchanges = announce_costs(load, n_coalitions, n_turns, repeats, is_under_way)
        if settings.more_data:
            log.info("--more-data adds some models of each client's, for the first seeds.")
        self._overall_progress.start("Exchanges with the clients", exchanges)
        federation.connection.progress = self._overall_progress

    def with_costs(self, valuation: Valuation) -> Valuation:
        return replace(valuation, traffic=self._federation.traffic())


def _workload(scores: Scores) -> Workload:
    return cast(LiveEvaluator | LiveStepEvaluator, scores.evaluator).workload


def _has_grand(scores: Scores) -> bool:
    """Say whether the cache holds the scores of all clients together."""
    return not scores.missing(scores.keys(np.ones((1, len(scores.evaluator.members)), dtype=bool)))
