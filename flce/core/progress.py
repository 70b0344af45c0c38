"""How long work reports its progress, without the library knowing about terminals."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager


class Progress:
    """Receives progress and shows nothing; the command line overrides both methods."""

    def start(self, description: str, total: float | None) -> None:
        """Begin a stage of `total` steps (coalitions or rounds), replacing the previous stage."""

    def advance(self, steps: float) -> None:
        """Report that some steps, or a fraction of one, are done."""


def describe_duration(seconds: float) -> str:
    """Round a time to the unit that a person would use."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def describe_bytes(count: float) -> str:
    unit, size = next(((u, s) for u, s in (("GB", 1e9), ("MB", 1e6)) if count >= s), ("kB", 1e3))
    return f"{count / size:,.1f} {unit}"


def quietly() -> AbstractContextManager[None]:
    """Silence flce's log, so that users get no advice about a run that they did not ask for."""
    return _logging_only(lambda record: False)


@contextmanager
def each_message_once() -> Iterator[None]:
    """Drop repeats from flce's log, since every fold, seed or method may raise the same warning."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    with _logging_only(is_new):
        yield


@contextmanager
def _logging_only(is_wanted: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    log = logging.getLogger("flce")
    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)
