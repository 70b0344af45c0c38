"""The ledger's file: an entry on each line, as JSON, which holds the fingerprint of the entry before it."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.files import refuse_newer_format, replacing

FORMAT = 1
LOCK_SECONDS = 30

Amount = Annotated[str, Field(pattern=r"^[0-9]{1,13}\.[0-9]{2}$")]
SignedAmount = Annotated[str, Field(pattern=r"^-?[0-9]{1,13}\.[0-9]{2}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Earning(_Strict):
    """One client's figures in one period."""

    contribution: float
    share: float
    rows: int | None
    paid: Amount
    withheld: Amount
    flag: str | None
    unexamined: bool = False
    """Whether the amount is withheld because the client could not be examined."""


class Period(_Strict):
    """A saved result, entered under a period's name. A correction takes the place of the one before it."""

    kind: Literal["period", "correction"] = "period"
    period: str
    result: str
    """The result's fingerprint."""
    valuation: str
    """The digest of its valuation alone, which another pot does not change."""
    data: str
    method: str
    utility: str
    currency: str | None
    pot: Amount
    clients: dict[str, Earning]
    fit_to_pay: bool | None = None
    """Earlier releases recorded neither this nor the next two."""
    data_digest: str | None = None
    rounds: tuple[int, int] | None = None
    """The first and last round of a recording that were valued."""
    reason: str | None = None
    """Why the result is booked. A correction needs it, and so does one that is not fit to pay by."""


class Cancellation(_Strict):
    """A period that should not have been booked. Nobody earns anything for it."""

    kind: Literal["cancellation"] = "cancellation"
    period: str
    reason: str


class Decision(_Strict):
    """What became of an amount that was withheld in a period."""

    kind: Literal["release", "forfeit"]
    period: str
    client: str
    amount: Amount
    reason: str | None


class Settlement(_Strict):
    """What became of the differences that a period's corrections left. A write-off moves no money."""

    kind: Literal["settlement", "write-off"]
    period: str
    amounts: dict[str, dict[str, SignedAmount]]
    """By currency and client. An amount that a client was overpaid is negative."""
    reason: str | None


Event = Period | Cancellation | Decision | Settlement
_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])


class Entry(NamedTuple):
    number: int
    """Its place in the file, from 1."""
    event: Event
    time: str
    previous: str | None
    fingerprint: str
    intact: bool
    """Whether the fingerprint is the digest of everything else on the line."""


class Unreadable(InputError):
    """A line is no entry."""


def read_entries(path: Path) -> list[Entry]:
    """Read a ledger, without checking its chain. Fingerprints cover values, so line ends do not matter."""
    if not path.is_file():
        raise InputError(f"There is no ledger at {path}. Name the file that flce ledger add wrote.")
    lines = [line for line in path.read_bytes().splitlines() if line.strip()]
    return [_read_entry(line, number, path) for number, line in enumerate(lines, 1)]


def _read_entry(line: bytes, number: int, path: Path) -> Entry:
    try:
        saved = json.loads(line)
        refuse_newer_format(path, saved["format"], FORMAT)
        stated = str(saved.pop("fingerprint"))
        event = _EVENT.validate_python(saved["event"])
        return Entry(number, event, str(saved["time"]), saved["previous"], stated, stated == digest(saved))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Unreadable(
            f"Entry {number} of {path} cannot be read: the file is damaged, or is no ledger. Restore a copy."
        ) from None


def broken_links(entries: list[Entry]) -> Iterator[str]:
    """Name each entry that was edited, or that does not follow the one that it was added after."""
    previous = None
    for entry in entries:
        name = f"Entry {entry.number} ({entry.event.period})"
        if not entry.intact:
            yield f"{name} has been edited: its fingerprint does not match what it says."
        if entry.previous != previous:
            place = "the first entry" if previous is None else f"added after entry {entry.number - 1}"
            yield f"{name} was not {place}: an entry has been removed, moved, inserted or rewritten."
        previous = entry.fingerprint


def append_entry(path: Path, next_event: Callable[[list[Entry]], Event]) -> Entry:
    """Add the event that `next_event` makes of the entries so far. Writers take turns.

    The file is replaced whole, so a crash leaves either the old ledger or the new one.
    """
    path = path.resolve()  # A link and its target must share one lock, and stay a link and its target.
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=LOCK_SECONDS):
            entries = read_entries(path) if path.exists() else []
            event, time = next_event(entries), datetime.now(UTC).isoformat(timespec="seconds")
            previous = entries[-1].fingerprint if entries else None
            stated = event.model_dump(mode="json")
            saved = {"format": FORMAT, "time": time, "event": stated, "previous": previous}
            line = json.dumps(saved | {"fingerprint": digest(saved)}).encode()
            with replacing(path) as partial:
                partial.write_bytes((path.read_bytes().rstrip() + b"\n" if entries else b"") + line + b"\n")
    except Timeout:
        raise InputError(f"Another process is writing to {path}. Try again when it has finished.") from None
    return Entry(len(entries) + 1, event, time, previous, digest(saved), intact=True)
