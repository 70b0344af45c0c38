"""Histograms of a site's outputs, which let the server rank rows that it never sees.

Only the histogram of all a site's test rows travels in full. Those of its sets of rows are counted in bands.
A band is a run of bins. The bands follow from the full histogram, so both sides know them, and they fit any
model's range of outputs. They are narrowest at the two ends, where rare alarms are.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from flce.data.schema import Schema
from flce.scoring.sums.sums import ratio
from flce.scoring.sums.tensors import labels_held

LARGEST_LOG_ODDS = 30.0
"""Histograms cover the log-odds within ± this value. Their bins are narrowest near 0."""
_STEPS = 1024


def n_bins(schema: Schema) -> int:
    """Many classes get coarser histograms, which keeps a report about the size of a small model."""
    return max(32, min(512, 4096 // schema.n_outputs))


def count_in_bins(outputs: Tensor, targets: np.ndarray, schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Count the log-odds of outputs (models, rows, outputs), on other classes' rows and on their class's.

    Return the histograms (models, outputs, 2, bins), and each row's cell (models, outputs, rows) among their
    last two axes.
    """
    bins, log_odds = n_bins(schema), outputs.mT
    if schema.task == "multiclass":
        log_shares = outputs.double().log_softmax(dim=2).mT
        log_odds = log_shares - torch.log(-log_shares.expm1())
    # This is asinh, for which torch has no fast kernel.
    spread = log_odds.clamp(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)
    spread = spread.square().add_(1).sqrt_().add_(spread.abs()).log_().copysign_(spread)
    cells = spread.mul_(bins / 2 / np.arcsinh(LARGEST_LOG_ODDS)).add_(bins / 2).clamp_(0, bins - 1).long()
    cells.add_(bins * labels_held(torch.tensor(targets), schema))
    counts = torch.zeros(*cells.shape[:-1], 2 * bins, dtype=torch.int32)
    counts.scatter_add_(-1, cells, torch.ones((), dtype=torch.int32).expand_as(cells))
    return counts.unflatten(2, (2, bins)).numpy(), cells.numpy()


def misordered_by_bin(histograms: np.ndarray) -> np.ndarray:
    """Count the rows that a row in each bin (..., 2, bins) is misordered with. A tie counts half."""
    up_to = histograms.cumsum(axis=-1, dtype=float)
    below = up_to - histograms / 2
    return np.stack([below[..., 1, :], up_to[..., 0, -1:] - below[..., 0, :]], axis=-2)


def n_bands(schema: Schema) -> int:
    return 32 if schema.n_outputs == 1 else 16 if schema.n_outputs <= 8 else 8


def band_of_bin(histograms: np.ndarray, count: int) -> np.ndarray:
    """Return the band of each bin of histograms (..., bins), from the share of the rows below it."""
    up_to = histograms.cumsum(axis=-1, dtype=np.int64)
    return np.asarray(_band_of_step(count)[(up_to - histograms) * _STEPS // up_to[..., -1:].clip(min=1)])


def band_means(values: np.ndarray, histograms: np.ndarray, count: int) -> np.ndarray:
    """Average values (..., bins) over the rows that each band holds, as (..., bands)."""
    held = np.flatnonzero(histograms)
    bands = held // histograms.shape[-1] * count + band_of_bin(histograms, count).ravel()[held]
    rows, size = histograms.ravel()[held], histograms[..., 0].size * count
    sums = np.bincount(bands, rows * values.ravel()[held], size)
    return ratio(sums, np.bincount(bands, rows, size)).reshape(*histograms.shape[:-1], count)


def spread_over_bins(bands: np.ndarray, histograms: np.ndarray) -> np.ndarray:
    """Turn counts (models, sets, ..., bands) into histograms, with the whole's shape within each band.

    Set 0 is the whole, whose histograms are (models, ..., bins).
    """
    shares = ratio(bands, bands[:, :1])
    places = band_of_bin(histograms, bands.shape[-1])[:, None]
    return np.asarray(np.take_along_axis(shares, places, axis=-1) * histograms[:, None])


@cache
def _band_of_step(count: int) -> np.ndarray:
    angles = np.arccos(1 - 2 * np.arange(_STEPS + 1) / _STEPS) / np.pi
    return (angles * count).round(6).astype(np.intp).clip(max=count - 1)
