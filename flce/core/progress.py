"""How long work reports its progress and its warnings, without the library knowing about terminals."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

log = logging.getLogger("flce")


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
    with _logging_only(_first_occurrences()):
        yield


@contextmanager
def leaving_out(*messages: str) -> Iterator[None]:
    with _logging_only(lambda record: record.getMessage() not in messages):
        yield


class _Listener(logging.Handler):
    def __init__(self, hear: Callable[[logging.LogRecord], None], level: int) -> None:
        super().__init__(level)
        self._hear = hear
        self.addFilter(_first_occurrences())

    def emit(self, record: logging.LogRecord) -> None:
        self._hear(record)


@contextmanager
def listening(hear: Callable[[logging.LogRecord], None], level: int = logging.NOTSET) -> Iterator[None]:
    """Pass each distinct message of flce's log to `hear`, once."""
    handler = _Listener(hear, level)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Yield a list that fills with flce's warnings, for readers who do not see the log."""
    messages: list[str] = []
    with listening(lambda record: messages.append(record.getMessage()), logging.WARNING):
        yield messages


def _first_occurrences() -> Callable[[logging.LogRecord], bool]:
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    return is_new


@contextmanager
def _logging_only(is_wanted: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)
