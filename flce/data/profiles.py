"""A summary of what each client holds."""

import numpy as np

from flce.core.game import Profiles
from flce.core.tasks import DENSE_TASKS
from flce.data.federation import Federation, Samples
from flce.data.lazy import named_arrays, rows_at_once
from flce.data.split.hold_out import strata

GRID = 4
"""Mean images are pooled to at most this many cells along each axis after the first."""
SAMPLED_ROWS = 256
"""The mean of rows that are read as they are needed, and the mix of masks or tokens, come from this many."""
LABEL_GROUPS = 32
"""Tokens' and masks' classes are counted in this many groups."""


def profiles(federation: Federation) -> Profiles:
    """Return each client's size, label mix and mean row."""
    counts, means = _label_counts(federation), [_mean_row(samples) for samples in federation.clients.values()]
    if len({len(mean) for mean in means}) > 1:  # Each client's rows were padded to another length.
        means = [mean.mean(keepdims=True) for mean in means]
    return Profiles(federation.sizes, counts / counts.sum(axis=1, keepdims=True), np.array(means))


def _label_counts(federation: Federation) -> np.ndarray:
    """Return (clients, groups): how often each client has each kind of target."""
    task, parts = federation.task, [samples.targets for samples in federation.clients.values()]
    if task == "multilabel":
        return np.array([np.append(part.sum(axis=0), np.sum(~part.any(axis=1))) for part in parts], float)
    if task in DENSE_TASKS:
        groups = (part[_spread(len(part), SAMPLED_ROWS)].ravel() % LABEL_GROUPS for part in parts)
        return np.array([np.bincount(group, minlength=LABEL_GROUPS) for group in groups])
    targets = np.concatenate(parts)
    if task == "survival":
        kinds = (targets[:, 0] > np.median(targets[:, 0])) + 2 * targets[:, 1].astype(int)
    else:
        kinds = strata(targets if targets.ndim == 1 else targets.reshape(len(targets), -1).mean(axis=1))
    by_client = np.split(kinds, federation.sizes.cumsum()[:-1])
    return np.array([np.bincount(own, minlength=len(federation.classes) or 4) for own in by_client])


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
