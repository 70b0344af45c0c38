"""The terminal. Results go to standard output; notes and progress go to standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

import rich.progress
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from flce.core.progress import Progress, describe_duration, listening
from flce.core.text import printable

if TYPE_CHECKING:
    from flce.tracking.runs import Run

# Users' text is never read as markup.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


@contextmanager
def notes() -> Iterator[None]:
    """Show the library's notes and warnings, each once, though repeats and comparisons raise them again."""
    log = logging.getLogger("flce")
    level, propagate = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        with listening(_print_note):
            yield
    finally:
        log.setLevel(level)
        log.propagate = propagate


def _print_note(record: logging.LogRecord) -> None:
    if record.levelno >= logging.WARNING:
        err.print(f"Warning: {record.getMessage()}", style="yellow")
    else:
        err.print(record.getMessage(), style="dim")


class _Bar(Progress):
    LINE_SECONDS = 15

    def __init__(self, bars: rich.progress.Progress) -> None:
        self._bars = bars
        self._task = bars.add_task("", visible=False)
        self._last_line = time.monotonic()

    def start(self, description: str, total: float | None) -> None:
        self._bars.remove_task(self._task)
        self._task = self._bars.add_task(description, total=total)
        self._last_line = time.monotonic()

    def advance(self, steps: float) -> None:
        self._bars.advance(self._task, steps)
        if not err.is_terminal and time.monotonic() > self._last_line + self.LINE_SECONDS:
            # A log file gets a plain line now and then, in place of the bar.
            self._last_line = time.monotonic()
            (task,) = self._bars.tasks
            left = f", {describe_duration(task.time_remaining)} left" if task.time_remaining else ""
            err.print(f"{task.description}: {task.percentage:.0f}%{left}")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Yield a bar with the time remaining. Meanwhile, whatever users' code prints goes to standard error."""
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(),
    )
    bars = rich.progress.Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, speed_estimate_period=600
    )
    with redirect_stdout(sys.stderr), bars:
        yield _Bar(bars)


def show_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1, console: Console = out
) -> None:
    """Print a table whose first columns hold text, and the rest numbers."""
    result = Table(box=SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for position, header in enumerate(headers):
        result.add_column(header, justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(printable, row))
    width = console.width
    console.width = width if console.is_terminal else 200  # Only a real terminal has a width to fold to.
    console.print(result, soft_wrap=False)
    console.width = width


def show_link(run: "Run", link: str | None, label: str = "Run") -> None:
    if run.store and link:
        hint = "" if run.store.has_ui else " (start `flce ui` first)"
        out.print(f"{label}{hint}: {link}")
