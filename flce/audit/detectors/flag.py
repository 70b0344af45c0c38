"""A flag on a client, and the result of examining all clients."""

from collections.abc import Mapping

from pydantic import BaseModel, field_validator

from flce.audit.detectors.catalogue import headlines


class Flag(BaseModel):
    client: str
    kind: str
    evidence: str
    numbers: dict[str, float]

    @field_validator("kind")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind not in headlines():
            raise ValueError(f"no detector raises the flag {kind!r}")
        return kind

    @property
    def headline(self) -> str:
        """The rest of a sentence that begins with the client's name."""
        return headlines()[self.kind]


class Screening(BaseModel):
    """The flags, and what they rest on: a client is only cleared of what was looked for."""

    flags: list[Flag] = []
    notes: list[str]
    """What was looked for, and what could not be."""
    examined: list[str] = []
    """The clients that were examined enough to be cleared for payment, flagged or not, in sorted order."""
    effects: dict[str, dict[str, float]] = {}
    """By round and client: how much lower that round's model would have scored without the client."""
    effects_metric: str | None = None

    def by_owner(self, owner_of: Mapping[str, str]) -> "Screening":
        """Put each name's flags on its owner. The effects of single names are not an owner's, and go."""
        flags = [
            flag.model_copy(update={"client": owner, "evidence": f"As {flag.client}: {flag.evidence}"})
            if (owner := owner_of[flag.client]) != flag.client
            else flag
            for flag in self.flags
        ]
        unexamined = {owner for name, owner in owner_of.items() if name not in self.examined}
        return Screening(
            flags=flags,
            notes=[*self.notes, "Each of an owner’s names was examined by itself."],
            examined=sorted({*owner_of.values()} - unexamined),
        )
