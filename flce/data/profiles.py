"""A summary of what each client holds."""

import numpy as np

from flce.core.game import Profiles
from flce.data.federation import Federation
from flce.data.splits import strata

GRID = 4
"""Mean images are pooled to at most this many cells along each axis after the first."""


def profiles(federation: Federation) -> Profiles:
    """Return each client's size, label mix and mean row."""
    clients, sizes = federation.clients.values(), federation.sizes
    groups = np.split(strata(np.concatenate([samples.targets for samples in clients])), sizes.cumsum()[:-1])
    counts = np.array([np.bincount(group, minlength=len(federation.classes) or 4) for group in groups])
    means = [_pooled(samples.features.mean(axis=0, dtype=np.float64)) for samples in clients]
    return Profiles(sizes, counts / sizes[:, None], np.array(means))


def _pooled(mean: np.ndarray) -> np.ndarray:
    for axis in range(1, mean.ndim):
        cells = np.array_split(mean, min(GRID, mean.shape[axis]), axis)
        mean = np.stack([cell.mean(axis) for cell in cells], axis)
    return mean.ravel()
