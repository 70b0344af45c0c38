"""The names of periods, as people type them."""

from flce.core.errors import InputError

LONGEST_PERIOD = 100


def period_name(typed: object) -> str:
    name = "" if typed is None else str(typed).strip()
    if not 0 < len(name) <= LONGEST_PERIOD or not name.isprintable():
        raise InputError(
            f"Name the period in 1 to {LONGEST_PERIOD} printable characters, as in --period 2026-Q1."
        )
    return name
