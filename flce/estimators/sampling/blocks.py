"""Spending a budget of distinct coalitions on blocks of random orders, without biasing their mean.

How many blocks fit depends on how much they overlap. That rule treats all clients alike and never looks at
a utility, so each order that is kept is still uniformly random. A block is evaluated whole or not at all.
"""

from collections.abc import Callable
from typing import Annotated

import numpy as np
from pydantic import Field

from flce.games.metered import MeteredGame

Truncation = Annotated[float, Field(ge=0)]
"""Clients who join a coalition whose utility is closer than this to v(N) are taken to add nothing."""

MOST_VISITS = 8
"""Rows planned per coalition of the budget. Near 2ⁿ, waiting for the last unseen ones would take long."""


def random_orders(shape: tuple[int, ...], n_clients: int, rng: np.random.Generator) -> np.ndarray:
    """Draw independent orders of the clients, as (*shape, n_clients)."""
    return rng.permuted(np.broadcast_to(np.arange(n_clients), (*shape, n_clients)), axis=-1)


def spend(
    game: MeteredGame,
    budget: int,
    draw: Callable[[int], np.ndarray],
    coalitions: Callable[[np.ndarray], np.ndarray],
    marginals: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return the `marginals` of as many blocks as fit in the budget, which must cover any one block.

    `draw(count)` gives blocks along the first axis, and `coalitions(blocks)` all that they might need, as
    (count, ..., clients). Blocks are planned as if none were truncated, because dropping those that turn
    out long would favour the short ones. What truncation saves goes to a further wave.
    """
    samples: list[np.ndarray] = []
    while True:
        blocks, planned = _plan(game, budget, draw, coalitions)
        if 20 * len(blocks) < sum(map(len, samples)):  # Too small a wave to be worth its batches.
            break
        before = game.evaluations
        samples.append(marginals(blocks))
        if game.evaluations - before in (planned, 0):  # Nothing was saved, or nothing new was learnt.
            break
    return np.concatenate(samples)


def _plan(
    game: MeteredGame,
    budget: int,
    draw: Callable[[int], np.ndarray],
    coalitions: Callable[[np.ndarray], np.ndarray],
) -> tuple[np.ndarray, int]:
    """Draw blocks up to the first that would break the budget; return the others and their cost."""
    n, left = game.n_clients, budget - game.evaluations
    blocks = draw(1)
    rows = coalitions(blocks).size // n
    most = max(1, MOST_VISITS * budget // rows)
    count = left // rows + 2
    while True:
        blocks = np.concatenate([blocks, draw(min(count, most) - len(blocks))])
        cost = game.is_new(coalitions(blocks).reshape(-1, n)).reshape(len(blocks), -1).sum(axis=1).cumsum()
        if cost[-1] > left or len(blocks) == most:
            cost = cost[cost <= left]
            return blocks[: len(cost)], int(cost.max(initial=0))
        count *= 2
