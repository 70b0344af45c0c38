"""How a round's training is cut into tasks for threads."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np


class Piece(NamedTuple):
    """A task: to train one client for some of its coalitions."""

    client: int
    coalitions: np.ndarray
    destinations: np.ndarray
    """The row that each coalition's update is written to."""


def number_updates(members: np.ndarray, compact: bool) -> np.ndarray:
    """Return the row of each member's update, as (coalitions, clients). Unless `compact`, all get one."""
    return (members.cumsum() - 1 if compact else np.arange(members.size)).reshape(members.shape)


def cut_evenly(work: np.ndarray, count: int) -> list[slice]:
    """Return up to `count` runs of coalitions with about equal work."""
    middles = work.cumsum() - work / 2
    cuts = np.searchsorted(middles, work.sum() * np.arange(1, count) / count)
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts.tolist(), len(work)}))]


def cut_clients(members: np.ndarray, most: int) -> list[slice]:
    """Return runs of clients that have at most about `most` memberships each, and never part of a client."""
    count = -(-int(np.count_nonzero(members)) // most)
    return cut_evenly(members.sum(axis=0), count) if count > 1 else [slice(0, members.shape[1])]


def cut_pieces(
    members: np.ndarray, rows: np.ndarray, costs: list[int], *, lanes: int, most_blocks: int, threads: int
) -> list[Piece]:
    """Cut whole blocks into pieces that shrink towards the end, so that the threads finish together.

    `costs` is the work of a block for each client. Each piece gathers its client's rows anew, so a client
    is cut only where it exceeds a thread's share of what is left (guided self-scheduling).
    """
    n_blocks = (-(-members.sum(axis=0) // lanes)).tolist()
    remaining = sum(cost * count for cost, count in zip(costs, n_blocks, strict=True))
    pieces = []
    for client in sorted(range(len(costs)), key=lambda client: -costs[client]):
        coalitions, done = np.flatnonzero(members[:, client]), 0
        while done < n_blocks[client]:
            share = max(1, remaining // (threads * costs[client]))
            count = min(share, most_blocks, n_blocks[client] - done)
            part = coalitions[done * lanes : (done + count) * lanes]
            pieces.append(Piece(client, part, rows[part, client]))
            done, remaining = done + count, remaining - count * costs[client]
    return pieces
