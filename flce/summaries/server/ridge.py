"""Linear models from sums. The terms are 1, the features and then the outputs."""

from dataclasses import dataclass

import numpy as np

USUAL_WEIGHT = 0.28
"""The size that a feature's weight is expected to have, in standard deviations of the target."""


@dataclass(frozen=True, eq=False)
class FoldSums:
    """Each site's sums over the rows that it trains on in one fold, and over those that are tested."""

    training: np.ndarray
    """(sites, terms, terms)."""
    test: np.ndarray
    noise: np.ndarray
    """(sites, features): the variance of the noise in each feature's equation, over that of the target."""
    n_outputs: int

    def coefficients(self, coalitions: np.ndarray, penalty: float) -> np.ndarray:
        """Return what `ridge` does, for non-empty coalitions (coalitions, sites)."""
        members = coalitions.astype(float)
        return ridge(np.tensordot(members, self.training, 1), members @ self.noise, penalty)

    def best_constant(self) -> np.ndarray:
        """Return the coefficients of the one model that predicts the mean of the test rows."""
        totals, size = self.test[:, 0].sum(axis=0), self.test.shape[1] - self.n_outputs
        return np.eye(size, 1)[None] * totals[size:] / totals[0]


def ridge(sums: np.ndarray, noise: np.ndarray, penalty: float) -> np.ndarray:
    """Return (models, 1 + features, outputs), the intercept first, from sums (models, terms, terms).

    They minimise half the summed squared error plus `penalty`/2 times the squared weights of the features.
    With `noise` (models, features), A w = b becomes (A + D A⁻¹) w = b, where D is the noise over a usual
    weight's square. That is the Bayesian answer, which fades out a mix of features only if noise swamps it.
    """
    width, means = noise.shape[1], sums[:, :1, 1:] / sums[:, :1, :1]
    centred = sums[:, 1 : 1 + width, 1:] - sums[:, 1 : 1 + width, :1] * means
    squares, with_target = centred[..., :width] + penalty * np.eye(width), centred[..., width:]
    if noise.any():
        squares = squares + noise[..., None] / USUAL_WEIGHT**2 * np.linalg.inv(squares)
    weights = np.linalg.solve(squares, with_target)
    return np.concatenate([means[..., width:] - means[..., :width] @ weights, weights], axis=1)


def squared_errors(coefficients: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Return (models, sets): the summed squared errors on the rows behind sums (sets, terms, terms)."""
    n_models, _, n_outputs = coefficients.shape
    outputs = np.broadcast_to(np.eye(n_outputs), (n_models, n_outputs, n_outputs))
    residuals = np.concatenate([-coefficients, outputs], axis=1)
    products = np.einsum("mio,mjo->mij", residuals, residuals)
    return np.asarray(products.reshape(n_models, -1) @ sums.reshape(len(sums), -1).T)
