"""Seeded random generators, and samples of rows."""

from collections.abc import Mapping

import numpy as np

from flce.core.errors import InputError

# Each kind of choice has its own random stream, so that changing one leaves the others as they were.
SAMPLE_STREAM, TEST_STREAM, VALIDATION_STREAM, PARTITION_STREAM, DEAL_STREAM = range(0x5B117, 0x5B117 + 5)

RowsByClient = dict[str, np.ndarray]
"""Positions of rows, by client."""
Split = tuple[RowsByClient, RowsByClient]
"""The rows that are kept for training, and those that are held out."""


def generator(seed: int, *stream: int) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"Bad seed {seed!r}. Give a whole number, 0 or more.")
    return np.random.default_rng([seed, *stream])


def sample(rows: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Keep at most `count` of the rows, in their order."""
    if count is None or count >= len(rows):
        return rows
    return rows[np.sort(generator(seed, len(rows), SAMPLE_STREAM).permutation(len(rows))[:count])]


def sample_clients(clients: Mapping[str, np.ndarray], count: int | None, seed: int) -> RowsByClient:
    """Keep at most `count` rows in all: one for each client, and the same share of the rest."""
    total, n = sum(map(len, clients.values())), len(clients)
    if count is None or count >= total:
        return dict(clients)
    if count < n:
        raise InputError(f"{count} rows are too few for {n} clients. Raise --max-rows.")
    return {
        name: sample(rows, 1 + (len(rows) - 1) * (count - n) // (total - n), seed)
        for name, rows in clients.items()
    }
