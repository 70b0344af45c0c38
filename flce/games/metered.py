"""The game as one estimator sees it: remembered, counted, and held to a budget."""

from functools import cached_property

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game, Profiles


def coalition_keys(coalitions: np.ndarray) -> list[bytes]:
    """Return a hashable key per row, for any number of clients."""
    packed = np.ascontiguousarray(np.packbits(coalitions, axis=1))
    return packed.view(f"V{packed.shape[1]}").ravel().tolist()


class MeteredGame(Game):
    """Asks the wrapped game for each coalition once, and counts the non-empty ones."""

    def __init__(self, game: Game, budget: int | None = None) -> None:
        super().__init__(game.clients)
        self.budget = budget
        self.most_batches = game.most_batches
        self._game = game
        self._seen: dict[bytes, float] = {}
        self._empty = coalition_keys(np.zeros((1, self.n_clients), dtype=bool))[0]

    @property
    def evaluations(self) -> int:
        """How many distinct non-empty coalitions were asked for."""
        return len(self._seen) - (self._empty in self._seen)

    @cached_property
    def profiles(self) -> Profiles | None:
        return self._game.profiles

    def is_new(self, coalitions: np.ndarray) -> np.ndarray:
        """Mark the rows that would be charged: non-empty, not yet seen, and the first of their kind."""
        batch = {self._empty}
        new = np.zeros(len(coalitions), dtype=bool)
        for row, key in enumerate(coalition_keys(coalitions)):
            if key not in self._seen and key not in batch:
                batch.add(key)
                new[row] = True
        return new

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        coalitions = np.asarray(coalitions, dtype=bool)
        if coalitions.ndim != 2 or coalitions.shape[1] != self.n_clients:
            raise InputError(f"Coalitions must have shape (any, {self.n_clients}), not {coalitions.shape}.")
        keys = coalition_keys(coalitions)
        new = {key: row for row, key in enumerate(keys) if key not in self._seen}
        needed = self.evaluations + len(new) - (self._empty in new)
        if self.budget is not None and needed > self.budget:
            raise InputError(
                f"The method needs at least {needed:,} coalitions, but the budget is {self.budget:,}. "
                "Raise --budget or choose a sampling method."
            )
        if new:
            self._seen.update(zip(new, self._evaluate(coalitions[list(new.values())]).tolist(), strict=True))
        return np.array([self._seen[key] for key in keys], dtype=float)

    def seen(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct coalitions asked for so far, in order, and their utilities."""
        packed = np.frombuffer(b"".join(self._seen), dtype=np.uint8).reshape(-1, len(self._empty))
        coalitions = np.unpackbits(packed, axis=1, count=self.n_clients).astype(bool)
        return coalitions, np.fromiter(self._seen.values(), dtype=float, count=len(self._seen))

    def _evaluate(self, coalitions: np.ndarray) -> np.ndarray:
        utilities = np.asarray(self._game(coalitions), dtype=float)
        if utilities.shape != (len(coalitions),):
            raise InputError(
                f"The utility must be one number per coalition: got shape {utilities.shape} "
                f"for {len(coalitions)} coalitions."
            )
        for row in np.flatnonzero(~np.isfinite(utilities))[:1]:
            raise InputError(
                f"The utility of coalition {{{', '.join(self.members(coalitions[row]))}}} is "
                f"{utilities[row]}. Every coalition needs a finite utility."
            )
        return utilities
