"""Sets of coalitions, and the limits on how many a method may ask for."""

import math
from itertools import combinations

import numpy as np

from flce.core.errors import InputError
from flce.core.game import MOST_CLIENTS, Game

MOST_EXACT_CLIENTS = 20
"""For methods that evaluate every coalition."""


def check_clients(n_clients: int, most: int, method: str, instead: str | None = None) -> None:
    """Refuse more clients than a method can take, naming one that fits if there is one."""
    if n_clients > most:
        fits = instead is not None and n_clients <= MOST_CLIENTS
        remedy = f"Use --method {instead}." if fits else "Group the clients, and value the groups."
        raise InputError(f"{method} takes at most {most:,} clients, not {n_clients:,}. {remedy}")


def all_coalitions(n_clients: int, *, instead: str = "tmc-shapley") -> np.ndarray:
    """Return all (2ⁿ, n) coalitions. A row's number is its bit mask, with client 0 the lowest bit.

    Past `MOST_EXACT_CLIENTS`, the refusal recommends the method `instead`.
    """
    check_clients(n_clients, MOST_EXACT_CLIENTS, "A method that evaluates every coalition", instead)
    masks = np.arange(2**n_clients, dtype="<u4").view(np.uint8).reshape(-1, 4)
    return np.unpackbits(masks, axis=1, count=n_clients, bitorder="little").view(bool)


def all_of_size(n_clients: int, size: int) -> np.ndarray:
    """Return every coalition of one size, in the order of `itertools.combinations`."""
    members = np.array(list(combinations(range(n_clients), size)), dtype=int)
    coalitions = np.zeros((len(members), n_clients), dtype=bool)
    np.put_along_axis(coalitions, members, True, axis=1)
    return coalitions


def gains(game: Game, coalitions: np.ndarray) -> np.ndarray:
    """Return v(S) − v(empty) for each coalition, from one batch."""
    utilities = game(np.vstack([np.zeros(game.n_clients, dtype=bool), coalitions]))
    return utilities[1:] - utilities[0]


def largest_budget(n_clients: int) -> int:
    """Return the most coalitions that a sampler holds in memory: 2²⁰, and 256 MB as a boolean matrix."""
    return min(2**MOST_EXACT_CLIENTS, 2**28 // n_clients)


def default_budget(n_clients: int) -> int:
    """Return round(ln n) · n² (Chen et al.): at least 1, and no more than exist or than fit in memory."""
    budget = max(1, round(math.log(n_clients))) * n_clients**2
    return min(budget, 2**n_clients - 1, largest_budget(n_clients))


def affords_all(n_clients: int, budget: int) -> bool:
    """Say whether the budget covers every coalition, so that there is nothing to sample."""
    return n_clients <= MOST_EXACT_CLIENTS and budget >= 2**n_clients - 1


def check_budget(n_clients: int, budget: int, least: int, method: str) -> None:
    """Refuse a budget below the least that a sampler can use, or above what fits in memory."""
    check_clients(n_clients, MOST_CLIENTS, method)
    least, most = min(least, 2**n_clients - 1), largest_budget(n_clients)
    if budget < least:
        raise InputError(
            f"{method} needs at least {least:,} coalitions for {n_clients:,} clients, but the budget is "
            f"{budget:,}. Use --budget {least} or more."
        )
    if budget > most and not affords_all(n_clients, budget):
        raise InputError(
            f"{method} can hold at most {most:,} coalitions of {n_clients:,} clients, but the budget is "
            f"{budget:,}. Use --budget {most} or less."
        )
