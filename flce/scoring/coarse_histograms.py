"""Coarse histograms for sets of test rows, so that only a site's whole histogram travels in full.

A band is a run of bins. The bands follow from the site's own histogram, so both sides know them, and they
fit any model's range of outputs. They are narrowest at the two ends, where rare alarms are.
"""

from functools import cache

import numpy as np

from flce.data.schema import Schema
from flce.scoring.formulas import ratio

_STEPS = 1024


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
