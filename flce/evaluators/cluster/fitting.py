"""Fitting a model for each coalition on a cluster's workers."""

import math
from collections.abc import Iterator

import numpy as np

from flce.evaluators.cluster.connection import Cluster, shared_data
from flce.evaluators.fitted.cores import Done
from flce.evaluators.fitted.fitter import CoalitionData, Fitted, Fitter, fit_coalitions

TASKS_PER_WORKER = 8
MOST_PER_TASK = 32
"""Small tasks keep workers evenly busy, and their outputs small."""


def fit_on_cluster(
    parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray, cluster: Cluster
) -> Iterator[Done]:
    """Fit every coalition, and yield batches as they are done."""
    data, n = cluster.share(parts), len(coalitions)
    count = min(n, max(TASKS_PER_WORKER * len(cluster.workers()), math.ceil(n / MOST_PER_TASK)))
    yield from cluster.deal(_fit, data.name, fitter, coalitions=coalitions, sizes=parts.sizes, count=count)


def _fit(data: str, fitter: Fitter, coalitions: np.ndarray) -> Fitted:
    return fit_coalitions(shared_data(data), fitter, coalitions)
