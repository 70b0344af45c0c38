"""Making the most of noisy sums. It reads only the files, so it spends no privacy.

Most of the noise lies in the sums of two features, of which there are many. Sites' features are correlated in
like ways, so each such sum is drawn towards what the other files suggest, as far as noise explains the gap
(empirical Bayes). Sums with the target are not, so no site is paid for what the others know of it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flce.summaries.file.summary import BLOCKS, SiteSummary


class _Site(NamedTuple):
    """The features' moments in each block, and what follows for the whole site."""

    rows: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    scales: np.ndarray
    """(features, features): the products of the standard deviations."""
    noise: np.ndarray
    """(features, features): the variance of the noise in a block's correlations."""

    @property
    def correlations(self) -> np.ndarray:
        return np.asarray(np.average(self.covariances, axis=0, weights=self.rows) / self.scales)


def denoise(
    summaries: Sequence[SiteSummary], sums: Sequence[np.ndarray], more: float = 1.0
) -> list[np.ndarray]:
    """Return better `sums`, which have `more` times the summaries' own noise. Exact ones stay as they are."""
    if not any(summary.noise for summary in summaries):
        return list(sums)
    sites = [_moments(summary, own, more) for summary, own in zip(summaries, sums, strict=True)]
    numbers: dict[object, int] = {}
    places = [
        np.array(
            [numbers.setdefault(term, len(numbers)) for term in summary.terms[1 : 1 + len(site.scales)]], int
        )
        for summary, site in zip(summaries, sites, strict=True)
    ]
    totals, weights = np.zeros((2, len(numbers), len(numbers)))
    for site, own in zip(sites, places, strict=True):
        weight = 1 / (site.noise / BLOCKS + 1 / site.rows.sum())
        totals[np.ix_(own, own)] += weight * site.correlations
        weights[np.ix_(own, own)] += weight
    usual = _without_chance(totals, weights)
    return [
        _with_variances(summary, _drawn_towards(site, usual[np.ix_(own, own)], given))
        if summary.noise
        else given
        for summary, site, own, given in zip(summaries, sites, places, sums, strict=True)
    ]


def _with_variances(summary: SiteSummary, sums: np.ndarray) -> np.ndarray:
    """Keep the target's variance above 0. Its sum of squares is the same part of every model's error."""
    at = np.arange(len(summary.terms) - len(summary.target.terms), len(summary.terms))
    least = sums[:, 0, at] ** 2 / sums[:, 0, :1] + summary.deviations[at, at]
    sums[:, at, at] = np.maximum(sums[:, at, at], least)
    return sums


def _without_chance(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the pooled correlations, each shrunk by the part of its square that noise would explain."""
    squares = np.maximum(totals**2, 1e-300)
    pooled = totals / np.where(weights > 0, weights, 1)
    return np.asarray((pooled * (1 - weights / squares).clip(0, 1)).clip(-1, 1))


def _moments(summary: SiteSummary, sums: np.ndarray, more: float) -> _Site:
    features = slice(1, len(summary.terms) - len(summary.target.terms))
    terms, deviations = summary.terms[features], more * summary.deviations
    rows = np.maximum(sums[:, 0, 0], max(1, deviations[0, 0]))
    means = sums[:, 0, features] / rows[:, None]
    covariances = sums[:, features, features] / rows[:, None, None] - means[:, None] * means[:, :, None]
    noise = deviations[features, features] / rows.mean()
    if summary.noise:  # The labels of one column exclude each other, so their shares give their covariances.
        columns = np.array([term.column if term.kind in ("label", "missing") else "" for term in terms], str)
        is_known = (columns[:, None] == columns) & (columns != "")
        least = (deviations[0, features] / rows.mean()).clip(max=0.5)
        shares = (means + summary.centre[features]).clip(least, 1 - least)
        known = shares[:, None] * (np.eye(len(terms)) - shares[:, :, None])
        covariances, noise = np.where(is_known, known, covariances), np.where(is_known, 0, noise)
    variances = np.maximum(np.average(covariances, axis=0, weights=rows).diagonal(), noise.diagonal())
    scales = np.sqrt(np.outer(*[np.where(variances > 0, variances, 1)] * 2))
    return _Site(rows, means, covariances, scales, (noise / scales) ** 2)


def _drawn_towards(site: _Site, usual: np.ndarray, given: np.ndarray) -> np.ndarray:
    usual, noise, own = usual.copy(), site.noise, site.correlations
    np.fill_diagonal(usual, 1)
    is_open = (noise > 0) & ~np.eye(len(noise), dtype=bool)
    gaps, chance = own - usual, 1 / site.rows.mean()
    weights = 1 / (noise[is_open] + chance) ** 2
    excess = weights @ (gaps**2 - noise / BLOCKS)[is_open] / (weights.sum() or 1)
    # How far the site truly lies from the others: on the whole or, if the gap is clear, in this sum.
    spread = np.maximum(max(excess, chance / BLOCKS), gaps**2 - 4 * noise / BLOCKS)
    whole = usual + gaps * spread / (spread + noise / BLOCKS)
    blocks = whole + (site.covariances / site.scales - own) * chance / (chance + noise)
    values, vectors = np.linalg.eigh(blocks)
    blocks = (vectors * values.clip(min=0)[:, None]) @ vectors.swapaxes(1, 2)

    sums, features = given.copy(), slice(1, 1 + len(noise))
    squares = blocks * site.scales + site.means[:, None] * site.means[:, :, None]
    sums[:, 0, 0], sums[:, features, features] = site.rows, site.rows[:, None, None] * squares
    return sums
