"""The game: named clients, and the utility of any batch of their coalitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from flce.core.breakdown import Breakdown
from flce.core.errors import InputError

MOST_CLIENTS = 10_000
"""The limit for every method. Even n coalitions of n clients take n² bytes."""


@dataclass(frozen=True, eq=False)
class Profiles:
    """What each client holds. Methods that predict utilities or contributions may read it for free."""

    sizes: np.ndarray
    """(clients,): rows."""
    labels: np.ndarray
    """(clients, classes): the share of a client's rows in each class, or in each quartile of the target."""
    means: np.ndarray
    """(clients, features): the mean encoded row."""


class Game(ABC):
    """Maps coalitions, the rows of a boolean matrix with a column per client, to their utilities."""

    affordable: int = 2**12
    """The most coalitions that the `auto` method evaluates in order to be exact."""
    most_batches: int | None = None
    """The most calls that a method should make. Set it if even a call with few coalitions is slow."""
    breakdown = Breakdown()
    """What `entries` knows of each utility."""

    def __init__(self, clients: Iterable[str]) -> None:
        self.clients = tuple(str(client) for client in clients)
        if not self.clients:
            raise InputError("A game needs at least one client.")
        if len(set(self.clients)) < len(self.clients):
            repeated = next(client for client in self.clients if self.clients.count(client) > 1)
            raise InputError(f"Two clients are named {repeated!r}. Give each its own name.")

    @property
    def n_clients(self) -> int:
        return len(self.clients)

    @cached_property
    def profiles(self) -> Profiles | None:
        return None

    @abstractmethod
    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        """Return the utility of each row of (coalitions, clients). More is better; a row may be empty."""

    def begin(self, n_coalitions: int | None) -> None:
        """Called when a method starts, with the most coalitions that it may ask for if it has a budget."""

    def details(self, coalitions: np.ndarray) -> Mapping[str, Any]:
        """Return more columns, such as other metrics, for the record of coalitions already evaluated."""
        return {}

    def entries(self, coalitions: np.ndarray) -> np.ndarray:
        """Return (coalitions, entries) for coalitions already evaluated. `breakdown` names the entries."""
        return self(coalitions)[:, None]

    def seconds(self, n_coalitions: int) -> float | None:
        """Return the expected time to evaluate this many coalitions of half the clients, if it is known."""
        return None

    def members(self, coalition: np.ndarray) -> list[str]:
        """Return the names of one coalition's clients."""
        return [self.clients[i] for i in np.flatnonzero(coalition)]


def empty_and_grand(n_clients: int) -> np.ndarray:
    """Return the coalition of nobody, and that of all clients."""
    return np.array([[False], [True]]).repeat(n_clients, axis=1)


class BatchGame(Game):
    """A game given by a function from a boolean matrix to a utility per row."""

    def __init__(self, clients: Iterable[str], utilities: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(clients)
        self._utilities = utilities

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        return self._utilities(coalitions)


class FunctionGame(Game):
    """A game given by a plain function from a frozenset of clients, as the user listed them, to a number."""

    def __init__(self, clients: Iterable[Any], utility: Callable[[frozenset[Any]], float]) -> None:
        if isinstance(clients, str) or not isinstance(clients, Iterable):
            raise InputError(f"Give `clients` as a list of names, not {clients!r}.")
        self._given = list(clients)
        super().__init__(self._given)
        self._utility = utility

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        return np.array(
            [self._utility(frozenset(compress(self._given, row))) for row in coalitions], dtype=float
        )
