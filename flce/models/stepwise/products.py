"""The mean products of a client's features, in a form from which no few rows can be singled out."""

from functools import lru_cache

import numpy as np

from flce.data.federation import Samples
from flce.data.profiles import without_rare_values
from flce.models.stepwise.model import as_table

MOST_SIFTINGS = 10


@lru_cache(maxsize=1)
def mean_and_covariance(rows: Samples, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variances are what a site tells anyway. Covariances come from its ordinary rows."""
    features = as_table(rows.features).astype(float)
    told = without_rare_values(features, fewest)
    kept = _ordinary(features, fewest) if fewest > 1 else features
    covariance = _covariance(kept) if len(kept) else np.zeros((features.shape[1],) * 2)
    unseen = covariance.diagonal() < 1e-12
    return told.mean(axis=0), covariance + np.diag(unseen * told.var(axis=0))


def _ordinary(features: np.ndarray, fewest: int) -> np.ndarray:
    """Leave out rows until no combination of the features is zero in all but a few of the rest.

    Such a combination, like a rare label or the absence of all common ones, would give those rows' other
    features away. If it marks k rows, their leverages add up to 1 or more, so one has at least 1 / k.
    """
    for _ in range(MOST_SIFTINGS):
        if len(features) < fewest:
            break
        centred = features - features.mean(axis=0)
        inverse = np.linalg.pinv(_covariance(features), 1e-11, hermitian=True)
        leverages = (1 + np.vecdot(centred @ inverse, centred)) / len(features)
        if (is_ordinary := leverages < 1 / (fewest - 1) - 1e-6).all():
            return features
        features = features[is_ordinary]
    return features[:0]


def _covariance(features: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(features, rowvar=False, bias=True))
