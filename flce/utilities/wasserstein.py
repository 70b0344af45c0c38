"""Utility as the nearness of a coalition's labelled rows to the test set's (Li et al., 2024)."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import PositiveInt

from flce.core.errors import WrongTask, require_extra
from flce.core.game import BatchGame, Game
from flce.core.tasks import METRICS
from flce.data.federation import Federation, Samples

BARYCENTRE_POINTS = 100
LEAST_DISTANCE = 1e-3
"""It keeps the utility finite for rows that are the test set's own."""


def wasserstein(federation: Federation, *, rows: PositiveInt = 500) -> Game:
    """v(S) = 1 / W₂(S's rows, the test rows), and v(empty) = 0. The method `individual` then gives FedBary.

    Each side is sampled down to about `rows`. Without a test set, the clients' barycentre stands in for it.
    A coalition costs one exact transport problem.
    """
    require_extra("transport", "The utility wasserstein needs POT", "ot")
    import ot

    if federation.task not in METRICS:
        raise WrongTask(f"wasserstein needs one class or number a row, and the task is {federation.task}.")
    has_classes, clients = federation.task != "regression", list(federation.clients.values())
    if federation.test is not None:
        goal = labelled_points([federation.test], rows, has_classes)
    else:
        in_order = sorted(clients, key=lambda client: client.digest)
        clouds = [labelled_points([client], rows, has_classes) for client in in_order]
        start = np.random.default_rng(0).permutation(np.concatenate(clouds))[:BARYCENTRE_POINTS]
        goal = ot.lp.free_support_barycenter(clouds, [ot.unif(len(cloud)) for cloud in clouds], start)

    def utility(coalition: np.ndarray) -> float:
        if not coalition.any():
            return 0.0
        points = labelled_points([clients[i] for i in np.flatnonzero(coalition)], rows, has_classes)
        cost = ot.emd2([], [], ot.dist(points, goal), numItermax=10**8)
        return 1 / max(math.sqrt(max(cost, 0)), LEAST_DISTANCE)

    return BatchGame(federation.names, lambda coalitions: np.array([utility(row) for row in coalitions]))


def labelled_points(holders: Sequence[Samples], most: int, has_classes: bool) -> np.ndarray:
    """Return a sample of the rows, each extended by its class's means and deviations, or by its target."""
    share = most / sum(map(len, holders))
    samples = [
        rows.take(np.random.default_rng(0).permutation(len(rows))[: math.ceil(share * len(rows))])
        for rows in holders
    ]
    features = np.concatenate([np.asarray(rows.features, float).reshape(len(rows), -1) for rows in samples])
    targets = np.concatenate([rows.targets for rows in samples])
    if not has_classes:
        return np.column_stack([features, targets])
    means, deviations = np.zeros((2, *features.shape))
    for label in np.unique(targets):
        own = targets == label
        means[own], deviations[own] = features[own].mean(axis=0), features[own].std(axis=0)
    return np.hstack([features, means, deviations])
