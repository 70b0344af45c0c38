"""How a valuation's independent tasks are run: in turn, or on a cluster. Live clients have a subclass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.evaluators.cluster.concurrency import spread

if TYPE_CHECKING:  # It imports torch.
    from flce.evaluators.scores import Scores

T = TypeVar("T")


class Scheduler:
    most_batches: int | None = None
    """The most calls that a method should make, if even a call with few coalitions is slow."""

    def __init__(self, cluster: str | None, progress: Progress) -> None:
        """`cluster` is the address of a Dask scheduler, and `progress` is what the tasks report to."""
        self._cluster, self.progress = cluster, progress

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Return the results of independent tasks that share one seed's models."""
        return [task() for task in tasks]

    def each_repeat(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Return the results of one task for each seed."""
        results = dict(spread(lambda number: tasks[number](), range(len(tasks)), self._cluster))
        return [results[number] for number in range(len(tasks))]

    def limit_budget(self, budget: int, scores: Callable[[], Scores]) -> int:
        """Return how much of a sampler's usual budget the clients can bear."""
        return budget

    def announce(self, n_coalitions: int, n_batches: int, scores: Callable[[], Scores]) -> None:
        """Called before any training, with how many coalitions and batches a method will ask for."""

    def with_costs(self, valuation: Valuation) -> Valuation:
        """Add the costs that are known only once all work is over."""
        return valuation
