"""Who took part in which round of one training."""

from collections.abc import Iterable

import numpy as np

from flce.audit.stored import Audit
from flce.core.features import Need, offers
from flce.core.valuation import Valuation
from flce.pipelines.outputs.valuation_files import presence, round_numbers

Attendance = dict[int, list[str]]
"""The clients that took part, by the round's number."""


def attendance_of(valuation: Valuation, audit: Audit) -> Attendance | None:
    """Return what the recording said, or else what a whole record of the rounds' games shows."""
    if audit.attendance:
        return audit.attendance
    if (present := presence(valuation)) is None:
        return None
    clients = list(valuation.contributions)
    rows = zip(round_numbers(valuation, len(present)), present, strict=True)
    return {number: [clients[i] for i in np.flatnonzero(row)] for number, row in rows}


def recorded_attendance(valuation: Valuation, audit: Audit) -> Attendance | None:
    """Return None if flce ran the training itself, since everybody then always took part."""
    return None if offers(valuation.kind, Need.TRAINING) else attendance_of(valuation, audit)


def rounds_by_client(attendance: Attendance, clients: Iterable[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {client: [] for client in clients}
    for number in sorted(attendance):
        for client in found.keys() & attendance[number]:
            found[client].append(number)
    return found


def runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Return the first and last of each stretch of consecutive numbers."""
    held = set(numbers)
    firsts, lasts = (sorted(n for n in held if n + step not in held) for step in (-1, 1))
    return list(zip(firsts, lasts, strict=True))
