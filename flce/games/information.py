"""Utility as the uncertainty that a coalition's rows remove from a Bayesian linear layer."""

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from flce.core.game import BatchGame, Game
from flce.data.federation import Federation
from flce.games.chunked import in_chunks
from flce.games.gram import client_grams, pooled_rows, principal_basis, project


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
