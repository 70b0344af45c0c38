"""The result of examining all clients."""

from collections.abc import Mapping

from pydantic import BaseModel, field_validator

from flce.audit.detectors.catalogue import headlines
from flce.audit.detectors.detector import Flag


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

    @field_validator("flags")
    @classmethod
    def _are_known(cls, flags: list[Flag]) -> list[Flag]:
        if unknown := {flag.kind for flag in flags} - headlines().keys():
            raise ValueError(f"no detector raises the flag {min(unknown)!r}")
        return flags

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
