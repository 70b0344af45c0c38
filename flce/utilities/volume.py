"""Utility as the diversity of a coalition's rows (Xu et al., 2021). Labels are ignored.

Volumes overflow a float within a few dozen dimensions, so they are kept as logarithms until they are
divided by the grand coalition's.
"""

import numpy as np
from pydantic import PositiveFloat, PositiveInt
from scipy import sparse

from flce.core.errors import InputError
from flce.core.game import BatchGame, Game
from flce.data.federation import Federation
from flce.utilities.chunked import UtilityFunction, in_chunks
from flce.utilities.gram import NEGLIGIBLE, client_grams, distinct, pooled_rows, principal_basis, project

FULL_CUBE = 16
"""With α ≤ 0.1, rows past this many change ρ by less than a float's precision."""


def volume(federation: Federation, *, dimensions: PositiveInt = 8) -> Game:
    """v(S) = √det(XᵀX) as a share of the grand coalition's, on the data's leading `dimensions`.

    Volume grows as rows^(dimensions / 2): with many dimensions, all but the largest coalitions are worth
    nothing. Replicating rows inflates it.
    """
    rows, owners = pooled_rows(federation)
    points = _points(rows, rows[distinct(rows)[0]], dimensions)
    grams = client_grams(points, owners, len(federation.clients))
    log_volumes = in_chunks(lambda members: log_volume(np.tensordot(members, grams, axes=1)), grams[0].size)
    return _share_of_grand(federation, log_volumes)


def robust_volume(federation: Federation, *, dimensions: PositiveInt = 8, omega: PositiveFloat = 0.1) -> Game:
    """v(S) = √det(X̃ᵀX̃) · Πⱼ ρⱼ as a share of the grand coalition's, which copies of rows barely move.

    X̃ has the mean of S's rows in each occupied cube, whose side is `omega` standard deviations of each
    feature. ρⱼ = 1 + α + … + α^(rows in cube j), with α = 1 / (10 · occupied cubes).
    """
    rows, owners = pooled_rows(federation)
    originals = rows[distinct(rows)[0]]  # So that copies of rows move neither the grid nor the basis.
    deviations = originals.std(axis=0, dtype=float)
    sides = (omega * np.where(deviations > 0, deviations, 1)).astype(np.float32)
    cubes = distinct(np.floor(rows / sides))[1]
    points = _points(rows, originals, dimensions)
    return _share_of_grand(federation, log_robust_volumes(points, owners, cubes, len(federation.clients)))


def log_volume(grams: np.ndarray) -> np.ndarray:
    """Return log √det of each Gram matrix (..., k, k); −∞ where the rows span fewer than k dimensions."""
    extents = np.linalg.eigvalsh(grams)
    flat = extents[..., 0] <= NEGLIGIBLE * extents[..., -1]
    return np.where(flat, -np.inf, np.log(np.where(flat[..., None], 1, extents)).sum(axis=-1) / 2)


def log_robust_volumes(
    points: np.ndarray, owners: np.ndarray, cubes: np.ndarray, n_clients: int
) -> UtilityFunction:
    """Return the log RobustVolume of coalitions, given each point's client and cube.

    A cube that one client occupies alone adds the same term to every coalition, and is summed up front.
    Only the cubes that clients share cost time per coalition.
    """
    # A holding is one client's rows in one cube.
    holdings, holding, counts = np.unique(cubes * n_clients + owners, return_inverse=True, return_counts=True)
    cube, holder = np.divmod(holdings, n_clients)
    sums = np.stack([np.bincount(holding, column) for column in points.T], axis=1)
    alone = np.bincount(cube)[cube] == 1

    own_grams = client_grams(sums[alone] / counts[alone, None], holder[alone], n_clients)
    own_fill = np.zeros((n_clients, FULL_CUBE + 1))  # How many cubes hold 0, 1, 2, … rows.
    np.add.at(own_fill, (holder[alone], counts[alone].clip(max=FULL_CUBE)), 1)

    shared_cubes, column = np.unique(cube[~alone], return_inverse=True)
    content = np.column_stack([counts, sums])[~alone]
    width = content.shape[1]
    cells = (holder[~alone].repeat(width), (column[:, None] * width + np.arange(width)).ravel())
    shared = sparse.csr_array((content.ravel(), cells), shape=(n_clients, len(shared_cubes) * width))

    def log_volumes(coalitions: np.ndarray) -> np.ndarray:
        merged = (coalitions.astype(float) @ shared).reshape(len(coalitions), len(shared_cubes), width)
        rows = merged[..., 0]
        means = merged[..., 1:] / rows.clip(min=1)[..., None]
        grams = np.tensordot(coalitions, own_grams, axes=1) + means.transpose(0, 2, 1) @ means
        fill = coalitions @ own_fill
        np.add.at(fill, (np.arange(len(rows))[:, None], rows.clip(max=FULL_CUBE).astype(int)), 1)
        alpha = 1 / (10 * fill[:, 1:].sum(axis=1, keepdims=True).clip(min=1))
        log_rho = np.log1p(-(alpha ** np.arange(1, FULL_CUBE + 2))) - np.log1p(-alpha)
        return log_volume(grams) + (fill * log_rho).sum(axis=1)

    return in_chunks(log_volumes, own_grams[0].size + shared.shape[1] + FULL_CUBE)


def _points(rows: np.ndarray, originals: np.ndarray, dimensions: int) -> np.ndarray:
    """Project rows on the leading directions, each scaled to a like size, which changes no volume's share."""
    points = project(rows, principal_basis(originals, dimensions))
    return points / np.linalg.norm(points, axis=0)


def _share_of_grand(federation: Federation, log_volumes: UtilityFunction) -> Game:
    grand = log_volumes(np.ones((1, len(federation.clients)), dtype=bool))[0]
    if not np.isfinite(grand):
        raise InputError(
            "All clients' cubes together span no volume. Lower the utility's omega or its dimensions."
        )
    return BatchGame(federation.names, lambda coalitions: np.exp(log_volumes(coalitions) - grand))
