"""Dealing the rows of one table among simulated clients."""

import numpy as np

from flce.core.errors import InputError
from flce.data.profiles import label_groups, quartiles
from flce.data.settings import PartitionSettings
from flce.data.split.sampling import PARTITION_STREAM, RowsByClient, generator

REDRAWS = 100


def partition(targets: np.ndarray, clients: int, kind: str, alpha: float | None, seed: int) -> RowsByClient:
    """Deal row positions to clients c0, c1, ..., none of which is left empty (Chen et al., section 6.1.4).

    `iid` deals equal shares, `quantity` shares from Dirichlet(alpha), and `label` such shares of each class.
    """
    if clients > len(targets):
        raise InputError(f"{len(targets):,} training rows are too few for {clients:,} clients. Use fewer.")
    rng = generator(seed, PARTITION_STREAM)
    order = rng.permutation(len(targets))
    groups = np.zeros(len(targets), int)
    if kind == "label":
        groups = label_groups(targets, quartiles(targets))[order]
    sizes = np.bincount(groups)
    if alpha is None:
        counts = _counts(np.full((1, clients), 1 / clients), sizes)
    else:
        counts = _dirichlet_counts(sizes, clients, alpha, rng)
    owners = np.empty(len(targets), int)
    owners[order[np.argsort(groups, kind="stable")]] = np.concatenate(
        [np.repeat(np.arange(clients), row) for row in counts]
    )
    rows = np.split(np.argsort(owners, kind="stable"), counts.sum(axis=0).cumsum()[:-1])
    return {f"c{i}": part for i, part in enumerate(rows)}


def partition_as_set(
    rows: np.ndarray, targets: np.ndarray, settings: PartitionSettings, seed: int
) -> RowsByClient:
    """Deal some of the rows that have these targets."""
    assert settings.clients and settings.partition, "The partition's defaults must be filled in."
    dealt = partition(targets[rows], settings.clients, settings.partition, settings.alpha, seed)
    return {name: rows[positions] for name, positions in dealt.items()}


def _dirichlet_counts(sizes: np.ndarray, clients: int, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """Return the rows of each (group, client), drawing again while a client has none."""
    for _ in range(REDRAWS):
        counts = _counts(rng.dirichlet(np.full(clients, alpha), len(sizes)), sizes)
        totals = counts.sum(axis=0)
        if totals.all():
            break
    # With many clients nearly every draw leaves some empty. Each takes one row from the largest.
    for empty in np.flatnonzero(totals == 0):
        largest = totals.argmax()
        counts[counts[:, largest].argmax(), [largest, empty]] += [-1, 1]
        totals[largest] -= 1
    return counts


def _counts(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Round shares (group, client) of each group's rows to whole rows that add up."""
    bounds = np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(int)
    return np.diff(bounds, axis=1, prepend=0)
