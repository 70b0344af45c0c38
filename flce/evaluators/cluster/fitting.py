"""Fitting a model for each coalition on a cluster's workers."""

import math
from collections.abc import Iterator
from typing import Any

import distributed
import numpy as np

from flce.evaluators.cluster.connection import Cluster
from flce.evaluators.cluster.evaluator import explained
from flce.evaluators.fitted.cores import Done
from flce.evaluators.fitted.fitter import CoalitionData, Fitted, Fitter, fit_coalitions

TASKS_PER_WORKER = 8
MOST_PER_TASK = 32
"""Small tasks keep workers evenly busy, and their outputs small."""


def fit_on_cluster(
    parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray, cluster: Cluster
) -> Iterator[Done]:
    """Fit every coalition, and yield batches as they are done. Dask repeats a dead worker's tasks."""
    data, n = cluster.share(parts), len(coalitions)
    n_tasks = min(n, max(TASKS_PER_WORKER * len(cluster.workers()), math.ceil(n / MOST_PER_TASK)))
    # Dealing the coalitions in order of size gives every task the same amount of work.
    by_size = np.argsort(coalitions @ parts.sizes, kind="stable")
    tasks = {
        cluster.client.submit(_fit, data.name, fitter, coalitions[rows], pure=False): rows
        for rows in (by_size[first::n_tasks] for first in range(n_tasks))
    }
    try:
        with explained():
            for task in distributed.as_completed(list(tasks), loop=cluster.client.loop):
                yield tasks.pop(task), task.result()
    finally:
        tasks.clear()  # Dask cancels the tasks whose futures nobody holds.


def _fit(data: str, fitter: Fitter, coalitions: np.ndarray) -> Fitted:
    worker: Any = distributed.get_worker()
    return fit_coalitions(worker.plugins[data].federation, fitter, coalitions)
