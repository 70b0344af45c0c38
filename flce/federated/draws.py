"""Clients' random numbers. They depend on a client's data, and not on its name, position or coalition."""

from collections.abc import Iterator, Sequence

import numpy as np


class Draws:
    """Gives each client a generator per round and purpose. All the coalitions that hold it share that."""

    def __init__(self, digests: Sequence[str], seed: int) -> None:
        self._digests = digests
        self._seed = seed

    def order(self) -> np.ndarray:
        """Return the clients' positions, sorted by their data."""
        return np.argsort(self._digests, kind="stable")

    def generator(self, purpose: bytes, client: int, number: int, copy: int = 0) -> np.random.Generator:
        identity = int(self._digests[client][:16], 16)
        return np.random.default_rng([self._seed, number, identity, copy, *purpose])

    def each(
        self, purpose: bytes, members: np.ndarray, number: int
    ) -> Iterator[tuple[np.ndarray, int, np.random.Generator]]:
        """Yield (coalitions, client, generator) until every member of every coalition has had one.

        Clients with the same rows must not draw alike. They are told apart by how many of them come
        earlier in the coalition, so the draws still depend on the members' data alone.
        """
        earlier: dict[str, np.ndarray] = {}
        for client, digest in enumerate(self._digests):
            copies = earlier.setdefault(digest, np.zeros(len(members), dtype=int))
            present = members[:, client]
            for copy in np.unique(copies[present]).tolist():
                rows = np.flatnonzero(present & (copies == copy))
                yield rows, client, self.generator(purpose, client, number, copy)
            copies += present
