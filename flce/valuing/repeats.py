"""One subject under several training seeds. The data stays as it is, and the seed counts up."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.games.mean import MeanGame
from flce.settings import Settings
from flce.valuing.runner import MethodChoice, MethodRunner
from flce.valuing.uncertainty.averaging import average
from flce.valuing.uncertainty.intervals import with_uncertainty


class Repeats:
    def __init__(self, subject: object, settings: Settings, progress: Progress, *, keep: bool) -> None:
        """With `keep`, each seed's scores stay in memory for later calls. Otherwise memory stays flat."""
        self._open = lambda repeat: MethodRunner(subject, settings.for_repeat(repeat), progress)
        self.first, self._keep = self._open(0), keep
        self._runners = {0: self.first}

    def game(self, count: int) -> MeanGame:
        """Return the mean of so many seeds' games."""
        games = [self._runner(repeat).game for repeat in range(count)]
        return MeanGame(games, self.first.source.scheduler.together, share_test_rows=True)

    def run(
        self, repeats: range, method: MethodChoice, budget: int | None, options: Mapping[str, Any], seed: int
    ) -> list[Valuation]:
        """Run a method once for each repeat. Its sampling seed counts up from `seed`."""

        def run_one(repeat: int) -> Valuation:
            runner, own_seed = self._runner(repeat), (seed + repeat) % 2**32
            found = runner.value_with_curve(
                method, budget=budget, options=options, seed=own_seed, in_detail=True
            )
            if not self._keep:
                runner.unload()
            return found

        return self.first.source.scheduler.each_repeat([partial(run_one, repeat) for repeat in repeats])

    def conclude(self, runs: list[Valuation]) -> Valuation:
        """Return the mean of some runs, with its costs and, under a test metric, its `uncertainty`."""
        mean = average(runs)
        return self.first.source.scheduler.with_costs(with_uncertainty(mean) if mean.test_set else mean)

    def _runner(self, repeat: int) -> MethodRunner:
        runner = self._runners.get(repeat) or self._open(repeat)
        if self._keep:
            self._runners[repeat] = runner
        return runner
