"""The result of examining all clients."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, field_validator

from flce.audit.detectors.catalogue import headlines
from flce.audit.detectors.detector import Flag

FLAGGED_IN = 0.4
"""A client is flagged if at least this share of the trainings raises a flag on it."""


class Screening(BaseModel):
    """The flags, and what they rest on: a client is only cleared of what was looked for."""

    flags: list[Flag] = []
    notes: list[str]
    """What was looked for, and what could not be."""
    examined: list[str] = []
    """The clients that were examined enough to be cleared for payment, flagged or not, in sorted order."""
    failed: bool = False
    """Whether an error stopped a check, which might have flagged anybody."""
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
            failed=self.failed,
        )


def vote(screenings: Sequence[Screening]) -> Screening:
    """Return what the screenings of several trainings show between them. The effects are the first one's."""
    count = len(screenings)
    if count == 1:
        return screenings[0]
    failures = [each for each in screenings if each.failed]
    examined = Counter(client for each in screenings for client in each.examined)
    notes = Counter(note for each in screenings for note in each.notes)
    usual_notes = [note for note, times in notes.items() if 2 * times > count]
    method = (
        f"These checks were made on {count:,} trainings, which cover every seed and fold. A client "
        f"is flagged if at least {FLAGGED_IN:.0%} of them point to it."
    )
    return screenings[0].model_copy(
        update={
            "flags": _usual_flags([flag for each in screenings for flag in each.flags], count),
            "notes": [*(failures[0].notes if failures else usual_notes), *[method] * bool(examined)],
            "examined": [] if failures else sorted(c for c, times in examined.items() if 2 * times >= count),
            "failed": bool(failures),
        }
    )


def _usual_flags(raised: Sequence[Flag], count: int) -> list[Flag]:
    """A training raises at most one flag on a client. The commonest kind stands for all."""
    flags = []
    for client, times in sorted(Counter(flag.client for flag in raised).items()):
        if times >= FLAGGED_IN * count:
            own = [flag for flag in raised if flag.client == client]
            ((kind, _),) = Counter(flag.kind for flag in own).most_common(1)
            flag = next(flag for flag in own if flag.kind == kind)
            evidence = f"{flag.evidence} It was flagged in {times:,} of {count:,} trainings."
            flags.append(flag.model_copy(update={"evidence": evidence}))
    return flags
