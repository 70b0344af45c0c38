"""A flag on a client, and the result of examining all clients."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel

FlagKind = Literal[
    "free rider",
    "harmful",
    "test rows",
    "shared rows",
    "repeated rows",
    "copied update",
    "echoed update",
    "outsized update",
    "overstated rows",
    "stolen model",
    "false scores",
]
HEADLINES: dict[FlagKind, str] = {
    "free rider": "looks like a free rider",
    "harmful": "looks harmful",
    "test rows": "holds rows of the test set",
    "shared rows": "holds the same rows as another client",
    "repeated rows": "holds rows more than once",
    "copied update": "sends the same updates as another client",
    "echoed update": "seems to send the server’s last step back",
    "outsized update": "sends unusually long updates",
    "overstated rows": "may have fewer rows than it claims",
    "stolen model": "seems to return other coalitions’ models as its own",
    "false scores": "may report false scores",
}


class Flag(BaseModel):
    client: str
    kind: FlagKind
    evidence: str
    numbers: dict[str, float]

    @property
    def headline(self) -> str:
        """The rest of a sentence that begins with the client's name."""
        return HEADLINES[self.kind]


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

    def before(self, other: "Screening") -> "Screening":
        """Join two screenings. A client keeps one flag: its first in this one, or else in the other."""
        first = {flag.client: flag for flag in reversed([*self.flags, *other.flags])}
        return Screening(
            flags=[first[client] for client in sorted(first)],
            notes=[*self.notes, *other.notes],
            examined=sorted({*self.examined, *other.examined}),
            effects=self.effects or other.effects,
            effects_metric=self.effects_metric or other.effects_metric,
        )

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


def make_flag(client: str, kind: FlagKind, evidence: str, **numbers: float) -> Flag:
    return Flag(client=client, kind=kind, evidence=evidence, numbers=numbers)
