"""How a valuation's independent tasks are run: in turn, on a cluster, or side by side in one process."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from flce.core.lockstep import Lockstep
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.evaluators.cluster.concurrency import spread

if TYPE_CHECKING:  # It imports torch.
    from flce.evaluators.scores import Scores

T = TypeVar("T")
MOST_HELD = 2**25
"""The limit on the numbers in the rows of all seeds that run side by side."""


class Scheduler:
    """All seeds of a valuation share one."""

    most_batches: int | None = None
    """The most calls that a method should make, if even a call with few coalitions is slow."""
    has_room = False
    """Whether work that the valuation can do without should run `alongside` it, and not after it."""

    def __init__(self, cluster: str | None, progress: Progress) -> None:
        """`cluster` is the address of a Dask scheduler, and `progress` is what the tasks report to."""
        self._cluster, self.progress = cluster, progress

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return the results of tasks that retrain the same coalitions, each in another fold."""
        return [task() for task in tasks]

    def alongside(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return the results of any other tasks. Only live sites gain from doing them at once."""
        return [task() for task in tasks]

    def each_repeat(self, tasks: Sequence[Callable[[], T]], *, retrains: bool) -> list[T]:
        """Return the results of one task for each seed, which `retrains` coalitions or does other work."""
        results = dict(spread(lambda number: tasks[number](), range(len(tasks)), self._cluster))
        return [results[number] for number in range(len(tasks))]

    def train(self, scores: Scores, keys: list[bytes], coalitions: np.ndarray) -> None:
        scores.train(keys, coalitions, self.progress.advance)

    def limit_budget(self, budget: int, scores: Callable[[], Scores]) -> int:
        """Return how much of a sampler's usual budget the clients can bear."""
        return budget

    def most_games(self, n_coalitions: int, scores: Scores) -> float:
        """Return for how many seeds and folds, in all, the clients accept to train so many coalitions."""
        return np.inf

    def announce(self, n_coalitions: int, n_batches: int, scores: Callable[[], Scores]) -> None:
        """Called before any training, with how many coalitions and batches a method will ask for."""

    def with_costs(self, valuation: Valuation) -> Valuation:
        """Add the costs that are known only once all work is over."""
        return valuation


class SideBySide(Scheduler):
    """Runs some seeds and their folds in lockstep, so that whatever they wait for is done for all at once."""

    def __init__(self, lockstep: Lockstep[Any, Any], progress: Progress, most_seeds: int, size: int) -> None:
        """`size` counts the numbers in the rows of all folds of one seed."""
        super().__init__(None, progress)
        self._lockstep, self.seeds_at_once = lockstep, max(1, min(most_seeds, MOST_HELD // size))

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return self._lockstep.together(tasks)

    def each_repeat(self, tasks: Sequence[Callable[[], T]], *, retrains: bool) -> list[T]:
        run, step = self.together if retrains else self.alongside, self.seeds_at_once
        groups = (tasks[first : first + step] for first in range(0, len(tasks), step))
        return [result for group in groups for result in run(group)]
