"""Gram matrices XᵀX of the clients' rows, on a basis that every coalition shares."""

from collections.abc import Iterator

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Federation

MAX_FEATURES = 8_192
MAX_GRAM_BYTES = 2**31
NEGLIGIBLE = 1e-10
"""An eigenvalue this far below the largest is rounding: the features are float32."""


def pooled_rows(federation: Federation) -> tuple[np.ndarray, np.ndarray]:
    """Return all clients' features as (rows, features), and the number of each row's client."""
    width = int(np.prod(federation.input_shape))
    if width > MAX_FEATURES:
        raise InputError(
            f"This utility handles at most {MAX_FEATURES:,} features, and the data has {width:,}. "
            "Pass embeddings of the rows, or choose --utility cosine-gradient."
        )
    held = [np.asarray(rows.features, np.float32).reshape(-1, width) for rows in federation.clients.values()]
    return np.concatenate(held), np.repeat(np.arange(len(held)), federation.sizes)


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of one row of each kind, and the kind of every row."""
    keys = np.ascontiguousarray(rows + 0).view(f"V{rows.shape[1] * rows.itemsize}")  # + 0 turns -0 into 0.
    _, first, kind = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return first, kind


def principal_basis(rows: np.ndarray, dimensions: int) -> np.ndarray:
    """Return at most so many orthonormal directions (features, k) in which the rows extend the most.

    Directions in which they do not extend at all, as with one-hot columns, are left out.
    """
    extents, directions = np.linalg.eigh(sum(block.T @ block for block in _blocks(rows)))
    rank = int((extents > NEGLIGIBLE * extents[-1]).sum())
    if rank == 0:
        raise InputError("Every feature is zero in every row. Check the data, or choose another utility.")
    return directions[:, ::-1][:, : min(rank, dimensions)]


def project(rows: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return rows @ basis in float64, without a float64 copy of all the rows."""
    return np.concatenate([block @ basis for block in _blocks(rows)])


def client_grams(points: np.ndarray, owners: np.ndarray, n_clients: int) -> np.ndarray:
    """Return XᵀX of each client's points as (clients, k, k). A coalition's is the sum of its members'."""
    k = points.shape[1]
    if 8 * n_clients * k * k > MAX_GRAM_BYTES:
        raise InputError(
            f"{n_clients:,} clients in {k:,} dimensions need over {MAX_GRAM_BYTES // 2**30} GB. "
            f"Set --utility-option dimensions={int((MAX_GRAM_BYTES / 8 / n_clients) ** 0.5)} or fewer."
        )
    grams = np.empty((n_clients, k, k))
    for client in range(n_clients):
        own = points[owners == client]
        grams[client] = own.T @ own
    return grams


def _blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, 2**22 // rows.shape[1])
    return (rows[start : start + size].astype(float) for start in range(0, len(rows), size))
