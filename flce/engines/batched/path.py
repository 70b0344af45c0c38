"""What the batched engine asks of its two paths: one for the built-in MLP, and one for any module."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from flce.data.federation import Samples
from flce.training.batches import Batches


class Tile(NamedTuple):
    """Coalitions, by row, whose models one client trains together. Each model is a lane."""

    client: int
    coalitions: np.ndarray


class Path(ABC):
    most_coalitions: int
    """The chunk size past which this path is no faster, and a killed run only loses more."""

    @abstractmethod
    def train(
        self, params: Tensor, members: np.ndarray, batches: Sequence[Batches]
    ) -> Iterator[tuple[Tile, Tensor]]:
        """Cover `members` with tiles, and yield each with its updates (lanes, params).

        The order of the clients depends on `batches` alone, so that sums over them round alike.
        """

    @abstractmethod
    def predict(self, params: Tensor, samples: Samples) -> Tensor:
        """Return each model's outputs for some rows, as (coalitions, rows, outputs)."""


def tiles(members: np.ndarray, client: int, most_lanes: int) -> list[Tile]:
    """Split the coalitions that hold a client into the fewest tiles that fit, of even widths."""
    coalitions = np.flatnonzero(members[:, client])
    if not len(coalitions):
        return []
    return [Tile(client, part) for part in np.array_split(coalitions, -(-len(coalitions) // most_lanes))]
