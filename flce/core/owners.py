"""Which names belong to one owner."""

import csv
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from flce.core.errors import InputError, suggest


def _listed(names: Any) -> Any:
    return next(csv.reader([names], skipinitialspace=True), []) if isinstance(names, str) else names


NamesByOwner = dict[str, Annotated[list[str], BeforeValidator(_listed)]]
"""Each owner's names: a list, or one string with commas between them and quotes around one with a comma."""


class Owners:
    """Every client's owner. A client that nobody declared is its own."""

    def __init__(
        self, declared: Mapping[str, Sequence[str]], clients: Sequence[str], absent: str | None = None
    ) -> None:
        """The `absent` owner and its clients are left out."""
        owner_of: dict[str, str] = {}
        for owner, names in declared.items():
            if not (owner and names):
                raise InputError("Give each owner a name and some clients, as in --owner acme=east,west.")
            for name in names:
                if name not in clients:
                    raise InputError(
                        f"The owner {owner!r} lists {name!r}, which is not among the clients that are "
                        f"valued. {suggest(name, clients)}"
                    )
                if owner_of.setdefault(name, owner) != owner:
                    raise InputError(f"Both {owner_of[name]!r} and {owner!r} list {name!r}. Keep one.")
        for name in (name for name in clients if name in declared and name not in owner_of):
            raise InputError(
                f"The owner {name!r} is named like a client that it does not list. List that client too, or "
                "name the owner otherwise."
            )
        self.are_declared = bool(declared or absent)
        self.owner_of = {
            name: owner_of.get(name, name) for name in clients if owner_of.get(name, name) != absent
        }
        self.names: dict[str, list[str]] = {}
        """Each owner's names. The owners come in the order of their first clients."""
        for name, owner in self.owner_of.items():
            self.names.setdefault(owner, []).append(name)

    def matrix(self, owners: Sequence[str], clients: Sequence[str]) -> np.ndarray:
        """Return (owners, clients): whether a client is an owner's. It also maps coalitions of owners."""
        row_of = {owner: row for row, owner in enumerate(owners)}
        rows = [row_of[self.owner_of[client]] if client in self.owner_of else -1 for client in clients]
        return np.asarray(np.arange(len(owners))[:, None] == rows)

    def joined(self, counts: Mapping[str, int], join: Callable[[list[int]], int]) -> dict[str, int]:
        """Turn a count for each name into one for each owner."""
        return {owner: join([counts[name] for name in names]) for owner, names in self.names.items()}
