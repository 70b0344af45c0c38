"""flce log"""

from pathlib import Path

import click

from flce.core.errors import InputError
from flce.pipelines.terminal.options import once


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--experiment",
    multiple=True,
    callback=once,
    metavar="NAME",
    help="The MLflow experiment; by default flce.",
)
def log(folder: Path, experiment: str | None) -> None:
    """Log the results in FOLDER, which --output wrote or which were kept when MLflow failed."""
    from flce.core.folders import restore_interrupted
    from flce.pipelines.saved_results import ResultToLog, log_results, results_in
    from flce.pipelines.terminal.console import notes, show_link
    from flce.tracking.runs import start_run

    restore_interrupted(folder)
    results = {place: ResultToLog(place) for place in results_in(folder)}
    if not results:
        raise InputError(f"{folder} holds no results. Give a folder that --output wrote.")
    with notes(), start_run(folder.resolve().name, "log", experiment) as run:
        link = log_results(run, folder, results)
    if run.failed:
        raise InputError(f"{folder} could not be logged, and is unchanged. Try again once MLflow is back.")
    show_link(run, link)
