"""A summary of what a client holds: its mix of labels and its mean row, whether it is pooled or live."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from flce.core.game import Profiles
from flce.core.tasks import DENSE_TASKS
from flce.data.federation import Federation, Samples
from flce.data.lazy import named_arrays, rows_at_once
from flce.data.schema import Schema

GRID = 4
"""Mean images are pooled to at most this many cells along each axis after the first."""
SAMPLED_ROWS = 256
"""The mean of rows that are read as they are needed, and the mix of masks or tokens, come from this many."""
DENSE_GROUPS = 32
"""Tokens' and masks' classes are counted in this many groups."""
NORMAL_QUARTILES = tuple(NormalDist().inv_cdf(share) for share in (0.25, 0.5, 0.75))
"""Those of a standardised target if it were normal. Without pooling, nobody knows the real ones."""


class ClientSummary(NamedTuple):
    label_shares: list[float]
    """The share of the rows in each class, or in each quarter of the range of a target that is an amount."""
    mean_row: list[float]


def summarise_client(
    rows: Samples, schema: Schema, cuts: Sequence[float] = NORMAL_QUARTILES, fewest_rows: int = 0
) -> ClientSummary:
    """`cuts` part amounts into groups. No feature's mean may rest on under `fewest_rows` rows."""
    counts = _label_counts(rows.targets, schema, cuts)
    mean = (
        without_rare_values(rows.features, fewest_rows).mean(axis=0, dtype=float)
        if fewest_rows
        else _mean_row(rows)
    )
    return ClientSummary((counts / counts.sum()).tolist(), mean.tolist())


def without_rare_values(features: np.ndarray, fewest: int) -> np.ndarray:
    """Make a constant of each feature in which under `fewest` rows stand out, as those of a rare label do."""
    if fewest <= 1:
        return features
    # A missing number and an absent label are 0.
    usual = np.where(np.count_nonzero(features, axis=0) < fewest, 0, np.median(features, axis=0))
    return np.where(np.count_nonzero(features != usual, axis=0) < fewest, usual, features)


def profiles(federation: Federation) -> Profiles:
    """Return each pooled client's size, label mix and mean row."""
    clients, cuts = federation.clients.values(), list[float]()
    if federation.task not in (*DENSE_TASKS, "multilabel"):
        targets = np.concatenate([rows.targets for rows in clients])
        cuts = [np.median(targets[:, 0])] if federation.task == "survival" else quartiles(targets)
    shares, means = zip(*(summarise_client(rows, federation.schema, cuts) for rows in clients), strict=True)
    if len({len(mean) for mean in means}) > 1:  # Each client's rows were padded to another length.
        means = tuple([np.mean(mean)] for mean in means)
    return Profiles(federation.sizes, np.array(shares), np.array(means))


def n_label_groups(schema: Schema) -> int:
    """Return the length of `label_shares`, in a task with one class or number a row."""
    return len(schema.classes) or len(NORMAL_QUARTILES) + 1


def quartiles(targets: np.ndarray) -> list[float]:
    return list(np.quantile(_one_number(targets), [0.25, 0.5, 0.75]))


def label_groups(targets: np.ndarray, cuts: Sequence[float]) -> np.ndarray:
    """Return each row's class or, if targets are amounts, how many of the cuts lie below its target."""
    return np.searchsorted(cuts, _one_number(targets)) if targets.dtype.kind == "f" else targets


def _one_number(targets: np.ndarray) -> np.ndarray:
    return targets if targets.ndim == 1 else targets.reshape(len(targets), -1).mean(axis=1)


def _label_counts(targets: np.ndarray, schema: Schema, cuts: Sequence[float]) -> np.ndarray:
    if schema.task == "multilabel":
        return np.append(targets.sum(axis=0), np.sum(~targets.any(axis=1))).astype(float)
    if schema.task in DENSE_TASKS:
        groups = targets[_spread(len(targets), SAMPLED_ROWS)].ravel() % DENSE_GROUPS
        return np.bincount(groups, minlength=DENSE_GROUPS)
    if schema.task == "survival":
        groups = label_groups(targets[:, 0], cuts[:1]) + 2 * targets[:, 1].astype(int)
    else:
        groups = label_groups(targets, cuts)
    return np.bincount(groups, minlength=n_label_groups(schema))


def _mean_row(samples: Samples) -> np.ndarray:
    rows = samples.features
    if not isinstance(rows, np.ndarray):
        rows = rows[_spread(len(rows), min(SAMPLED_ROWS, rows_at_once(rows[:1].read())))].read()
    if isinstance(rows, np.ndarray):
        return _pooled(rows.mean(axis=0, dtype=np.float64))
    return np.array([field.mean(dtype=np.float64) for field in named_arrays(rows).values()])


def _spread(n_rows: int, most: int) -> slice:
    return slice(None, None, -(-n_rows // most))


def _pooled(mean: np.ndarray) -> np.ndarray:
    for axis in range(1, mean.ndim):
        cells = np.array_split(mean, min(GRID, mean.shape[axis]), axis)
        mean = np.stack([cell.mean(axis) for cell in cells], axis)
    return mean.ravel()
