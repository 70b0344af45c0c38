"""Summaries over seeds, with intervals."""

from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np
import pandas as pd
from scipy import stats

from flce.valuing.uncertainty.averaging import mean_interval

Summary = Callable[[np.ndarray], tuple[float, float, float]]
"""From samples to a centre and the ends of its 95% interval, which are NaN if the samples are too few."""


def mean(samples: np.ndarray) -> tuple[float, float, float]:
    """Return the mean, with Student's interval. The mean of no samples is NaN."""
    low, high = mean_interval(samples) if len(samples) > 1 else (np.nan, np.nan)
    return float(samples.mean()) if len(samples) else np.nan, float(low), float(high)


def geometric_mean(samples: np.ndarray) -> tuple[float, float, float]:
    """Return the geometric mean of positive samples, with Student's interval on their logarithms."""
    centre, low, high = np.exp(mean(np.log(samples))).tolist()
    return centre, low, high


def median(samples: np.ndarray) -> tuple[float, float, float]:
    """Return the median, with the sign test's interval: it takes any distribution, and six samples or more.

    The k-th smallest and k-th largest sample enclose the median unless fewer than k fall on one side of it.
    Of 10 samples those are the 2nd and the 9th, which cover it 97.9% of the time.
    """
    ordered, k = np.sort(samples), int(stats.binom.ppf(0.025, len(samples), 0.5))
    with np.errstate(invalid="ignore"):  # Halfway between the two infinities is NaN.
        centre = float(np.median(ordered))
    return (centre, float(ordered[k - 1]), float(ordered[-k])) if k else (centre, np.nan, np.nan)


def summarise(rows: pd.DataFrame, by: Sequence[str], column: str, summary: Summary = mean) -> pd.DataFrame:
    """Return a row per group, in order of appearance: `by`, `column`, `low`, `high` and `seeds`."""
    groups = rows.dropna(subset=column).groupby(list(by), sort=False)[column]
    records = [(*labels, *summary(samples.to_numpy(float)), len(samples)) for labels, samples in groups]
    return pd.DataFrame(records, columns=[*by, column, "low", "high", "seeds"])


def finite_mean(rows: pd.DataFrame, by: Sequence[str], column: str) -> pd.DataFrame:
    """Return a row per group: `by`, `mean`, `mean_low`, `mean_high`, and how many values were `infinite`.

    Those are left out of the mean, which is NaN if there are no others.
    """
    groups = [(labels, own.to_numpy(float)) for labels, own in rows.groupby(list(by), sort=False)[column]]
    records = [(*labels, *mean(own[np.isfinite(own)]), np.isinf(own).sum()) for labels, own in groups]
    return pd.DataFrame(records, columns=[*by, "mean", "mean_low", "mean_high", "infinite"])


def summarise_measures(rows: pd.DataFrame, by: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    """Return the means of several columns in one tidy table: `by`, `measure`, `mean`, `low`, and so on."""
    tidy = rows.melt(list(by), list(measures), "measure", "mean")
    return summarise(tidy, [*by, "measure"], "mean")


def differences(rows: pd.DataFrame, by: Sequence[str], column: str) -> pd.DataFrame:
    """Return the mean of `variant` minus `other` for every two variants, paired by seed.

    Both saw the same federation, so pairing removes most of the noise. `by` must hold `dataset`; the data
    set `all` takes each seed's mean over the data sets, for the seeds that have them all.
    """
    wide = rows.pivot_table(column, [*by, "seed"], "variant", sort=False)
    pairs = [
        (wide[one] - wide[other]).dropna().reset_index(name="difference").assign(variant=one, other=other)
        for one, other in permutations(wide.columns, 2)
    ]
    labels = [*by, "variant", "other"]
    gaps = pd.concat(pairs) if pairs else pd.DataFrame(columns=[*labels, "seed", "difference"])
    if (count := rows.dataset.nunique()) > 1:
        seeds = gaps.groupby([name for name in [*labels, "seed"] if name != "dataset"], sort=False).difference
        gaps = pd.concat([gaps, seeds.mean()[seeds.size() == count].reset_index().assign(dataset="all")])
    return summarise(gaps, labels, "difference")
