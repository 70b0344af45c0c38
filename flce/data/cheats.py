"""How a simulated client departs from the protocol, beyond what its rows hold."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cheat:
    kind: str
    strength: float = 1.0
