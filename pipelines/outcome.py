"""The frame around every job: checks first, a run around the work, and then the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from flce.core.progress import Progress
from flce.pipelines.artifacts import NotSaved
from flce.pipelines.folders import check_output
from flce.pipelines.inputs import Output
from flce.pipelines.parsing import Values, take
from flce.pipelines.terminal import progress_bar
from flce.tracking.runs import Run, start_run
from flce.valuing.saved import to_json

Opened = TypeVar("Opened")


@dataclass(frozen=True)
class Outcome:
    json: dict[str, Any]
    show: Callable[[], None]
    """Prints the result for people."""
    status: int = 0
    unsaved: str | None = None
    """Why the result is not in --output. It is printed all the same, and then the command fails."""


def perform(
    kind: str,
    values: Values,
    prepare: Callable[[Values, Progress], Opened],
    work: Callable[[Values, Opened, Run, Progress], Outcome],
) -> int:
    """Do a job and return the exit status. Input that `prepare` refuses leaves no run behind."""
    output = take(values, Output)
    check_output(output.output, kind)
    with progress_bar() as progress:
        opened = prepare(values, progress)
        progress.start("Starting", None)
        with start_run(kind, kind, output.experiment, enabled=output.tracking) as run:
            outcome = work(values, opened, run, progress)
    if output.json_:
        click.echo(to_json({**outcome.json, "run_id": run.id}))
    else:
        outcome.show()
    if outcome.unsaved:
        raise NotSaved(outcome.unsaved)
    return outcome.status
