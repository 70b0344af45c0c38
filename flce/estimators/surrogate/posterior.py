"""What the process believes about every coalition, given those evaluated.

It is a Bayesian regression on the covariances with a set of anchors. While every evaluated coalition is an
anchor, this is the exact posterior. Beyond that it is the FITC approximation (Snelson and Ghahramani, 2006),
whose time grows only linearly with the coalitions.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, cholesky, lapack

from flce.estimators.surrogate.prior import Points, Prior, covariance, summed_covariance
from flce.estimators.surrogate.quadrature import Band, shapley_weights

MOST_ANCHORS = 2048
_CHUNK_ROWS = 512


class Posterior:
    """Utilities are in the prior's units. The earliest coalitions are the anchors."""

    def __init__(self, prior: Prior, coalitions: np.ndarray, utilities: np.ndarray) -> None:
        self.prior, self.coalitions, self.utilities = prior, coalitions, utilities
        self._anchors = prior(coalitions[:MOST_ANCHORS])
        gram = covariance(self._anchors, self._anchors)
        self._whitener = _inverse_root(gram + np.diag(1e-8 * gram.diagonal()))
        precision, projected = np.eye(len(gram)), np.zeros(len(gram))
        for rows, points in self._chunks(coalitions):
            basis, noise = self._basis(points)
            scaled = basis / np.sqrt(noise)[:, None]
            precision += scaled.T @ scaled
            projected += (utilities[rows] / noise) @ basis
        self._root = _inverse_root(precision)
        self._coefficients = self._whitener.T @ (self._root.T @ (self._root @ projected))

    def mean(self, coalitions: np.ndarray) -> np.ndarray:
        return np.concatenate([self._mean(points) for _, points in self._chunks(coalitions)])

    def predict(self, coalitions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the deviation of the utilities of coalitions not yet evaluated."""
        mean, variance = np.empty((2, len(coalitions)))
        for rows, points in self._chunks(coalitions):
            cross = covariance(points, self._anchors)
            basis = _times(self._whitener, cross)
            unexplained = np.maximum(points.variance - (basis**2).sum(axis=1), 0)
            mean[rows] = cross @ self._coefficients
            variance[rows] = points.noise + unexplained + (_times(self._root, basis) ** 2).sum(axis=1)
        return mean, np.sqrt(variance)

    def covariances(self, rule: Band, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the candidates' covariances with the Shapley values (clients, candidates) and each other."""
        points = self.prior(candidates)
        basis, _ = self._basis(points)
        rooted = _times(self._root, basis)
        whole, unknown = self._shapley_of_basis(rule)
        with_values = self._shapley_of_covariance(rule, points) - whole @ basis.T + unknown @ rooted.T
        with_values += shapley_weights(candidates) * points.noise
        among = covariance(points, points) - basis @ basis.T + rooted @ rooted.T + np.diag(points.noise)
        return with_values, among

    def shapley_variances(self, rule: Band) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return two estimates of the variance (clients,) that the fit passes on to the Shapley values.

        The first is the posterior's own. The second is the jackknife's, from how far the values move when
        each coalition is left out, and holds even where the prior is wrong about the noise. Also return how
        far the predicted coalitions move the values with each evaluated utility, as (clients, coalitions).
        """
        _, unknown = self._shapley_of_basis(rule)
        jackknife, pulls = np.zeros(len(unknown)), np.empty((len(unknown), len(self.coalitions)))
        for rows, points in self._chunks(self.coalitions):
            basis, noise = self._basis(points)
            rooted = _times(self._root, basis)
            residuals = self.utilities[rows] - self._mean(points)
            left_out = residuals / np.maximum(1 - (rooted**2).sum(axis=1) / noise, 1e-9)
            pulls[:, rows] = unknown @ rooted.T / noise
            jackknife += pulls[:, rows] ** 2 @ left_out**2
        return (unknown**2).sum(axis=1), jackknife, pulls

    def _mean(self, points: Points) -> np.ndarray:
        return summed_covariance(self._coefficients, self._anchors, points)

    def _shapley_of_basis(self, rule: Band) -> tuple[np.ndarray, np.ndarray]:
        """Return each regressor's Shapley values (clients, anchors), and a root of their covariance.

        The root leaves out the evaluated coalitions' terms, which are known.
        """
        known = Band(self.coalitions, shapley_weights(self.coalitions))
        whole = _times(self._whitener, self._shapley_of_covariance(rule, self._anchors))
        part = _times(self._whitener, self._shapley_of_covariance(known, self._anchors))
        return whole, _times(self._root, whole - part)

    def _shapley_of_covariance(self, rule: Band, others: Points) -> np.ndarray:
        result = np.zeros((len(rule.weights), len(others.noise)))
        for rows, points in self._chunks(rule.coalitions):
            result += summed_covariance(rule.weights[:, rows], points, others)
        return result

    def _basis(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the whitened regressors, and the variance that they leave unexplained."""
        basis = _times(self._whitener, covariance(points, self._anchors))
        return basis, points.noise + np.maximum(points.variance - (basis**2).sum(axis=1), 0)

    def _chunks(self, coalitions: np.ndarray) -> Iterator[tuple[slice, Points]]:
        for start in range(0, len(coalitions), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield rows, self.prior(coalitions[rows])


def _inverse_root(matrix: np.ndarray) -> np.ndarray:
    """Return the lower triangle R with Rᵀ R = matrix⁻¹."""
    root: np.ndarray = lapack.dtrtri(cholesky(matrix, lower=True), lower=True, overwrite_c=True)[0]
    return root


def _times(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return rows @ triangle.T, in half the operations."""
    product: np.ndarray = blas.dtrmm(1.0, triangle, rows.T, lower=True).T
    return product
