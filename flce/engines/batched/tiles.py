"""Dividing a round's trainings into those that are stepped together."""

from typing import NamedTuple

import numpy as np


class Tile(NamedTuple):
    """Coalitions, by row, whose models one client trains together. Each model is a lane."""

    client: int
    coalitions: np.ndarray


def tiles(members: np.ndarray, client: int, most_lanes: int) -> list[Tile]:
    """Split the coalitions that hold a client into the fewest tiles that fit, of even widths."""
    coalitions = np.flatnonzero(members[:, client])
    if not len(coalitions):
        return []
    return [Tile(client, part) for part in np.array_split(coalitions, -(-len(coalitions) // most_lanes))]
