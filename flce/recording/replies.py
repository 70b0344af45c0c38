"""A sample of what clients sent in a round, and whether that was differences in place of models."""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm

from flce.core.errors import InputError
from flce.recording.learnt import learnt_arrays
from flce.recording.manifest import Manifest

SAMPLE = 2**14
"""About this many of a model's entries are looked at, so that the checks cost little on any model."""
MANY_ENTRIES = 16
"""With fewer entries than this, a model may come near zero by chance."""


@dataclass(frozen=True, eq=False)
class Replies:
    """One round, at the sampled entries that are finite and that some client changed."""

    number: int
    clients: list[str]
    entries: np.ndarray
    """(entries,): positions in the flat model."""
    start: np.ndarray
    end: np.ndarray
    updates: np.ndarray
    """(clients, entries)."""
    shares: np.ndarray
    """(clients,): their weights, adding up to 1."""
    averaged: bool
    """Whether the server's next model should be the weighted mean of the clients' models."""

    @property
    def sent(self) -> np.ndarray:
        """(clients, entries): the models that the clients sent."""
        return self.start + self.updates


class ReplySampler:
    """Takes the same evenly spaced entries of each learnt array from every round."""

    def __init__(self, manifest: Manifest) -> None:
        layout = manifest.layout
        offsets, most = np.cumsum([0, *(slot.size for slot in layout)]), max(16, SAMPLE // len(layout))
        pieces = [
            offset + np.linspace(0, slot.size - 1, min(most, slot.size) * learnt).round().astype(int)
            for slot, offset, learnt in zip(layout, offsets[:-1], learnt_arrays(layout), strict=True)
        ]
        self._entries = np.concatenate(pieces)
        self._averaged = manifest.strategy in (None, "fedavg", "fedprox")

    def sample(self, number: int, start: np.ndarray, rows: np.ndarray, weights: dict[str, float]) -> Replies:
        """`rows` is a round's file: the resulting model, then an update for each client in `weights`."""
        first, rows = start[self._entries].astype(float), rows[:, self._entries].astype(float)
        kept = np.isfinite(first) & np.isfinite(rows).all(axis=0) & rows[1:].any(axis=0)
        shares = np.array(list(weights.values()))
        sampled = self._entries[kept], first[kept], rows[0, kept], rows[1:, kept]
        return Replies(number, list(weights), *sampled, shares / shares.sum(), self._averaged)


def refuse_differences(replies: Replies) -> None:
    """Raise if the clients sent what training changed, where their trained models belong."""
    mean, change = replies.shares @ replies.sent, replies.end - replies.start
    many = len(replies.entries) >= MANY_ENTRIES
    # The server added the replies' mean to its model, or subtracted it.
    added = min(norm(mean - change), norm(mean + change)) < 1e-3 * norm(mean - replies.end)
    # Under any strategy: every reply is near zero, and the server's model stays where it was.
    stayed = near_zero(replies) == replies.clients and norm(change) < 0.25 * norm(replies.start)
    if stayed or (added and (many or replies.averaged)):
        raise InputError(
            f"The clients of round {replies.number} sent weight differences, where their trained models "
            "belong. Record each client's model: the global model plus its difference."
        )


def near_zero(replies: Replies) -> list[str]:
    """Return the clients whose models are less than half the size of the one that they were sent."""
    small = norm(replies.sent, axis=1) < 0.5 * norm(replies.start)
    return [replies.clients[i] for i in np.flatnonzero(small) if len(replies.entries) >= MANY_ENTRIES]
