"""How a simulated client departs from the protocol, beyond what its rows hold."""

from dataclasses import dataclass
from typing import Literal

CheatKind = Literal["free-ride", "scale", "echo", "copy", "overstate", "swap", "lie"]
LIVE_ONLY = ("swap", "lie")
"""These act on a stack of coalitions' models, which only a live client is sent."""


@dataclass(frozen=True)
class Cheat:
    """Its `repr` is part of the client's digest, so a new field changes the digests that results store.

    free-ride  It does not train, and sends Gaussian noise of deviation `strength`, which may be 0.
    scale      It trains, and multiplies its update by `strength`.
    echo       It does not train, and sends `strength` times the last step of the global model.
    copy       It does not train, and sends `strength` times the update of the round's largest other client.
    overstate  It trains on its rows, and claims `strength` times as many.
    swap       It moves each model that it has trained this share of the way to the best one of the stack.
    lie        It misreports this share of its validation rows.
    """

    kind: CheatKind
    strength: float = 1.0
    noise: float = 0.0
    """To hide the cheat, it adds Gaussian noise of about this many times its update's length."""

    @property
    def trains(self) -> bool:
        return self.kind not in ("free-ride", "echo", "copy")


def claimed_rows(n_rows: int, cheat: Cheat | None) -> int:
    """Return the count of rows that a client reports, by which the server weighs its updates."""
    return round(n_rows * cheat.strength) if cheat and cheat.kind == "overstate" else n_rows


def free_ride_deviation(cheat: Cheat | None) -> float | None:
    """Return the deviation of a free rider's updates, or None for any other client."""
    return cheat.strength if cheat and cheat.kind == "free-ride" else None


def digested_parts(cheat: Cheat | None) -> list[object]:
    """Return what stands for a cheat in its client's digest. Stored results are verified against this."""
    deviation = free_ride_deviation(cheat)
    return [None, repr(cheat)] if cheat and deviation is None else [deviation]
