"""What carries messages between the server and its clients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class NoReply:
    reason: str
    """Completes "The client ...", as in "did not answer within 600 s"."""
    is_final: bool = False
    """Whether asking again would be in vain."""

    @classmethod
    def late(cls, timeout: float) -> "NoReply":
        return cls(f"did not answer within {timeout:g} s")

    @classmethod
    def too_long(cls, most_bytes: int) -> "NoReply":
        return cls(f"sent more than the {most_bytes:,} bytes that a reply can have", is_final=True)


class Transport(ABC):
    """Carries bytes to the clients and back. It knows each by name, and no client can take another's."""

    floats_per_scoring = 2**24
    """Models wait to be scored until they hold this many numbers, since each exchange is a wait."""

    sends_farewell = False
    """Whether the clients are programs of their own, which end when they are told that the run is over."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, most_bytes: int
    ) -> dict[str, bytes | NoReply]:
        """Send each client its request, and wait for all of them. A longer reply need not be read."""

    def close(self) -> None:
        """Let go of the clients."""
