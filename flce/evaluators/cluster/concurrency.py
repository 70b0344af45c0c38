"""Several valuations, trials or cells at once. On a cluster, each only waits here while workers train."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, TypeVar

from flce.core.errors import require_extra

if TYPE_CHECKING:
    from flce.evaluators.cluster.connection import Cluster

Item = TypeVar("Item")
Returned = TypeVar("Returned")


def cluster_at(scheduler: str) -> "Cluster":
    require_extra("dask", "--scheduler needs Dask", "distributed")
    from flce.evaluators.cluster.connection import connect

    return connect(scheduler)


def spread(
    function: Callable[[Item], Returned], items: Sequence[Item], scheduler: str | None
) -> Iterator[tuple[Item, Returned]]:
    """Yield each item with its result: in turn, or with a cluster as many at once as it has workers."""
    if scheduler is None or len(items) < 2:
        yield from ((item, function(item)) for item in items)
        return
    cluster = cluster_at(scheduler)
    with ThreadPoolExecutor(len(cluster.workers())) as threads:
        tasks = {threads.submit(function, item): item for item in items}
        try:
            yield from ((tasks[task], task.result()) for task in as_completed(tasks))
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            cluster.close()  # This wakes the threads that wait for workers.
            raise
