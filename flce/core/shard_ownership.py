"""Whose rows each shard stands for, and so how the shards' values become the clients'."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ShardOwnership:
    shard_rows: int
    """The rows that every shard trains on."""
    rows: dict[str, dict[str, float]]
    """By shard and client, how many of the client's rows are paid at that shard's rate."""

    def held(self, clients: Sequence[str]) -> np.ndarray:
        """Return `rows` as (clients, shards)."""
        return np.array([[part.get(client, 0.0) for part in self.rows.values()] for client in clients])

    def matrix(self, clients: Sequence[str]) -> np.ndarray:
        """Return the weights (clients, shards) that turn the shards' values into contributions.

        A client gets its shards' value per row for each of its rows. Rounding to whole shards leaves a
        little over or short, which is spread over all rows, so that the contributions add up to the gain.
        """
        held = self.held(clients)
        at_rate = held / self.shard_rows
        return at_rate + np.outer(held.sum(axis=1) / held.sum(), 1 - at_rate.sum(axis=0))


def shard_names(count: int) -> list[str]:
    """Return names that sort as they are numbered."""
    return [f"shard {number:0{len(str(count))}}" for number in range(1, count + 1)]
