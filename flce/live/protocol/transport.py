"""What carries messages between the server and its clients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class NoReply:
    reason: str
    """Completes "The client ...", as in "did not answer within 600 s"."""


class Transport(ABC):
    """Carries bytes to nodes and back. A node is a client's process, which names itself when it replies."""

    floats_per_scoring = 2**24
    """Models wait to be scored until they hold this many numbers, since each exchange is a wait."""

    @abstractmethod
    def nodes(self) -> list[str]:
        """Return the nodes that can be reached now. A restarted client may be a new node."""

    @abstractmethod
    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, most_bytes: int
    ) -> dict[str, bytes | NoReply]:
        """Send each node its request, and wait for all of them. A longer reply need not be read."""

    def close(self) -> None:
        """Let go of the nodes."""
