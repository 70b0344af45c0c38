"""Utility as the uncertainty that a coalition's rows remove from a Bayesian linear layer."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy.linalg import helmert
from scipy.special import digamma, gammaln

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game
from flce.core.tasks import METRICS
from flce.data.federation import Federation
from flce.utilities.chunked import in_chunks
from flce.utilities.gram import client_grams, pooled_rows, principal_basis, project


def information_gain(
    federation: Federation,
    *,
    prior_variance: PositiveFloat = 1.0,
    noise_variance: PositiveFloat = 1.0,
    dimensions: PositiveInt = 256,
) -> Game:
    """v(S) = ½ log det(I + Σ₀ XᵀX / σ²) in nats, with Σ₀ = prior_variance · I (Sim et al., 2020).

    It ignores the labels. Data of rank above `dimensions` is projected on its leading directions.
    A coalition costs one Cholesky factorisation.
    """
    rows, owners = pooled_rows(federation)
    points = project(rows, principal_basis(rows, dimensions))
    grams = client_grams(points, owners, len(federation.clients))
    grams *= prior_variance / noise_variance

    def utilities(coalitions: np.ndarray) -> np.ndarray:
        precision = np.eye(grams.shape[1]) + np.tensordot(coalitions, grams, axes=1)
        return np.log(np.linalg.cholesky(precision).diagonal(axis1=1, axis2=2)).sum(axis=1)

    return BatchGame(federation.names, in_chunks(utilities, grams[0].size))


def label_information_gain(
    federation: Federation,
    *,
    prior_variance: PositiveFloat = 1.0,
    prior_rows: PositiveFloat = 10.0,
    dimensions: PositiveInt = 256,
) -> Game:
    """v(S) = H(W) − H(W | S's rows and labels) in nats, for a linear layer whose noise is unknown too.

    Targets are y = Wᵀx + noise of variance σ². Each weight is normal with variance prior_variance · σ², and
    σ² is inverse gamma, as if `prior_rows` rows had shown it to be 1, the targets' own variance. Labels that
    contradict each other raise σ², which leaves the weights less certain (Chen et al., 2024, 3.2.2).
    """
    targets = _standardised_targets(federation)
    rows, owners = pooled_rows(federation)
    points = project(rows, principal_basis(rows, dimensions)) * np.sqrt(prior_variance)
    width, outputs = points.shape[1], targets.shape[1]
    grams = client_grams(np.hstack([points, targets]), owners, len(federation.clients))
    sizes = federation.sizes.astype(float)

    def entropy(coalitions: np.ndarray) -> np.ndarray:
        gram = np.tensordot(coalitions, grams, axes=1)
        precision, cross = np.eye(width) + gram[:, :width, :width], gram[:, :width, width:]
        explained = np.sum(cross * np.linalg.solve(precision, cross), axis=(1, 2))
        residual = (np.trace(gram[:, width:, width:], axis1=1, axis2=2) - explained).clip(min=0)
        shape, scale = outputs * (prior_rows + coalitions @ sizes) / 2, (outputs * prior_rows + residual) / 2
        return _student_entropy(shape, scale, width * outputs) - outputs * np.linalg.slogdet(precision)[1] / 2

    prior = entropy(np.zeros((1, len(sizes))))
    utilities = in_chunks(lambda coalitions: prior - entropy(coalitions), grams[0].size)
    return BatchGame(federation.names, utilities)


def _student_entropy(shape: np.ndarray, scale: np.ndarray, count: int) -> np.ndarray:
    """Return the entropy of `count` independent normals that share an inverse gamma variance."""
    total = shape + count / 2
    tails = gammaln(shape) - gammaln(total) + total * (digamma(total) - digamma(shape))
    return np.asarray(count / 2 * np.log(2 * np.pi * scale) + tails)


def _standardised_targets(federation: Federation) -> np.ndarray:
    """Return (rows, outputs) with mean 0 and mean variance 1. K classes become K − 1 contrasts."""
    if federation.task not in METRICS:
        raise InputError(
            "label-information-gain needs one class or one number for each row. "
            "Choose information-gain, which reads no labels."
        )
    labels = np.concatenate([samples.targets for samples in federation.clients.values()])
    if not np.ptp(labels):
        raise InputError("All rows have the same label. Check the target, or choose information-gain.")
    if federation.task == "regression":
        targets = labels.astype(float)[:, None]
    else:
        classes, numbers = np.unique(labels, return_inverse=True)
        targets = helmert(len(classes)).T[numbers]
    targets = targets - targets.mean(axis=0)
    return np.asarray(targets / np.sqrt(np.mean(targets**2)))
