"""One subject under several seeds. The seed counts up, and deals the folds if the settings say so."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from flce.core.clock import clock
from flce.core.progress import Progress
from flce.core.valuation import TestNoise, Valuation
from flce.games.mean import MeanGame
from flce.settings import Settings
from flce.sources.source import Source
from flce.valuing.runner import MethodChoice, MethodRunner, reads_rounds
from flce.valuing.uncertainty.averaging import average
from flce.valuing.uncertainty.intervals import with_uncertainty

FOLDS_ALLOWANCE = 1.15
"""A row that one fold tests trains the others, so the folds' errors go together. Their jackknife then
falls short, by about this factor in benchmarks/default_plan.py."""


class Repeats:
    def __init__(self, subject: object, settings: Settings, progress: Progress, *, keep: bool) -> None:
        """With `keep`, each seed's scores stay in memory for later calls. Otherwise memory stays flat."""
        self.first, self._keep = MethodRunner(subject, settings, progress), keep
        self._scheduler = scheduler = self.first.source.scheduler
        self._open = partial(MethodRunner, subject, progress=progress, scheduler=scheduler)
        self._settings = settings
        self._runners = {0: self.first}

    def game(self, count: int) -> MeanGame:
        """Return the mean of so many seeds' games."""
        games = [self._runner(repeat).game for repeat in range(count)]
        return MeanGame(games, self._scheduler.together, share_test_rows=True)

    def run(
        self,
        repeats: range,
        method: MethodChoice,
        budget: int | None,
        options: Mapping[str, Any],
        seed: int,
        also: Callable[[Source], None] | None = None,
    ) -> list[Valuation]:
        """Run a method, and `also` alongside it, for each repeat. Sampling seeds count up from `seed`."""

        def run_one(repeat: int) -> Valuation:
            runner, own_seed = self._runner(repeat), (seed + repeat) % 2**32
            value = partial(
                runner.value_with_curve, method, budget=budget, options=options, seed=own_seed, in_detail=True
            )
            found: Valuation = self._scheduler.alongside(
                [value, *([partial(also, runner.source)] if also else [])]
            )[0]
            if not self._keep:
                runner.unload()
            return found

        started, source = clock.now(), self.first.source
        self._settings = self._settings.replace(repeats=len(repeats) or 1)  # So many share a message.
        retrains = source.utility.reads == "test" and not reads_rounds(source, method)
        runs = self._scheduler.each_repeat(
            [partial(run_one, repeat) for repeat in repeats], retrains=retrains
        )
        # Seeds that ran side by side have each counted the others' time too.
        own = min(1, (clock.now() - started) / (sum(run.seconds for run in runs) or 1))
        return [
            replace(run, seconds=own * run.seconds, cold_seconds=run.cold_seconds - (1 - own) * run.seconds)
            for run in runs
        ]

    def conclude(self, runs: list[Valuation]) -> Valuation:
        """Return the mean of some runs, with its costs and, under a test metric, its `uncertainty`."""
        mean = average(runs)
        if (noise := mean.record.test_noise) and mean.settings.get("dealt_folds"):
            wider = TestNoise(FOLDS_ALLOWANCE * noise.deviations, noise.degrees)
            mean = replace(mean, record=replace(mean.record, test_noise=wider))
        return self._scheduler.with_costs(with_uncertainty(mean) if mean.test_set else mean)

    def _runner(self, repeat: int) -> MethodRunner:
        runner = self._runners.get(repeat) or self._open(self._settings.for_repeat(repeat))
        if self._keep:
            self._runners[repeat] = runner
        return runner
