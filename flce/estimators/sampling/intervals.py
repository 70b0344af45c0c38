"""From sampled marginal utilities to contributions and their 95% intervals."""

import logging
from typing import Any

import numpy as np
from scipy.special import stdtrit

from flce.estimators.estimate import Estimate

CONVERGED_WITHIN = 0.1
"""An estimate has converged when no interval reaches further than this share of the largest contribution."""
ONE_SAMPLE = "The budget covers one sample only, so there are no intervals. Raise --budget to get them."


def stratified_mean(samples: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the mean (clients,) of samples (blocks, strata, clients), and its 95% margin of error.

    The strata have `weights`, which sum to 1. The margin is Student's, with Satterthwaite's degrees of
    freedom; one block gives none. Marginal utilities are mostly small and now and then large, so a client's
    few samples often miss its large ones and agree too well. As in Agresti and Coull's interval for a
    proportion, the variance therefore counts one more sample, as far out as any client's furthest.
    """
    blocks = len(samples)
    means = samples.mean(axis=0)
    if blocks < 2:
        return weights @ means, None
    # Squares of utilities in very large or very small units would overflow or vanish.
    scale = np.abs(samples).max() or 1.0
    deviations = (samples - means) * (weights[:, None] / scale)
    parts = (deviations**2).sum(axis=0) / (blocks * (blocks - 1))
    furthest = np.abs(deviations).max()
    if furthest < 1e-12:  # All samples agree, which a few do by chance.
        furthest = weights.max()
    variance = parts.sum(axis=0) + (furthest / blocks) ** 2
    freedom = variance**2 / np.maximum((parts**2).sum(axis=0) / (blocks - 1), 1e-12 * variance**2)
    return weights @ means, scale * stdtrit(freedom, 0.975) * np.sqrt(variance)


def summarise(values: np.ndarray, margin: np.ndarray | None, **diagnostics: Any) -> Estimate:
    """Return the estimate `values` ± `margin`, saying whether it has converged."""
    if margin is None:
        logging.getLogger("flce").warning(ONE_SAMPLE)
        return Estimate(values, None, {"exact": False, "converged": False, **diagnostics})
    converged = bool(margin.max() <= CONVERGED_WITHIN * np.abs(values).max())
    intervals = np.column_stack([values - margin, values + margin])
    return Estimate(values, intervals, {"exact": False, "converged": converged, **diagnostics})


def exact(values: np.ndarray) -> Estimate:
    """Return the estimate of a sampler that could afford every coalition, and so has no sampling error."""
    return summarise(values, np.zeros(len(values)), exact=True)
