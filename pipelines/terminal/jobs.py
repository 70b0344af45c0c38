"""What the commands do before and after their work."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import click

from flce.core.progress import Progress
from flce.core.settings import take
from flce.pipelines.estimate.open import Inputs, open_inputs
from flce.pipelines.outputs.folders import check_output
from flce.pipelines.outputs.saving import NotSaved
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.console import err, progress_bar, show_table
from flce.tracking.runs import Run, start_run
from flce.valuing.saved import to_json

MOST_COLUMNS = 40
log = logging.getLogger("flce")


@contextmanager
def job(kind: str, values: Values, methods: tuple[str, ...] = ()) -> Iterator[tuple[Inputs, Run, Progress]]:
    """Yield the inputs, a run and a progress bar. Input that is refused leaves no run behind."""
    check_output(take(values, Output).output, kind, methods)
    with progress_bar() as progress, shown_inputs(values, progress) as inputs:
        progress.start("Starting", None)
        with tracked(kind, kind, values) as run:
            yield inputs, run, progress


def tracked(name: str, kind: str, values: Values) -> AbstractContextManager[Run]:
    output = take(values, Output)
    return start_run(name, kind, output.experiment, enabled=output.tracking)


@contextmanager
def shown_inputs(values: Values, progress: Progress) -> Iterator[Inputs]:
    """Open the inputs and, for users' own tables, show how each column was read."""
    with open_inputs(values, progress) as inputs:
        if any(values.get(name) for name in ("data", "live", "summary")):
            rows = [
                (column.name, column.kind, column.detail, f"{column.width:,}", f"{column.missing:,}")
                for column in inputs.columns[:MOST_COLUMNS]
            ]
            show_table(["Column", "Read as", "", "Features", "Missing"], rows, text_columns=3, console=err)
            if len(inputs.columns) > MOST_COLUMNS:
                log.info("columns.csv, among the results' files, lists all %d columns.", len(inputs.columns))
            err.print()
        yield inputs


def print_result(
    values: Values, as_json: dict[str, Any], for_people: Callable[[], None], unsaved: str | None = None
) -> None:
    """Print a result in the form that the user chose. If it did not reach --output, fail afterwards."""
    if take(values, Output).json_:
        click.echo(to_json(as_json))
    else:
        for_people()
    if unsaved:
        raise NotSaved(unsaved)
