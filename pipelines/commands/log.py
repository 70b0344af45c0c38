"""flce log"""

from contextlib import nullcontext
from pathlib import Path

import click

from flce.core.errors import InputError
from flce.pipelines.terminal.parsing import once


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
    from flce.audit.stored import load_audit
    from flce.core.folders import restore_interrupted
    from flce.pipelines.comparison.leaderboard import read_standings
    from flce.pipelines.comparison.view import log_overview, log_standing
    from flce.pipelines.outputs.folders import folder_name
    from flce.pipelines.terminal.console import notes, show_link
    from flce.tracking.audits import log_audit
    from flce.tracking.runs import start_run
    from flce.tracking.valuations import log_valuation
    from flce.valuing.saved import load_valuation

    restore_interrupted(folder)
    saved = [folder / "valuation.json", *sorted(folder.glob("*/valuation.json"))]
    valuations = {path.parent: load_valuation(path.parent) for path in saved if path.exists()}
    if not valuations and not any(folder.glob("*.csv")):
        raise InputError(f"{folder} holds no results. Give a folder that --output wrote.")
    table = read_standings(folder)
    methods = {} if table is None else {folder / folder_name(m): m for m in table.method[~table.control]}
    with notes(), start_run(folder.resolve().name, "log", experiment) as run:
        for place, valuation in valuations.items():
            with nullcontext(run) if place == folder else run.child(place.name, "method") as own:
                log_valuation(own, valuation)
                if audit := load_audit(place):
                    log_audit(own, audit)
                if table is not None and place in methods:
                    log_standing(own, table, methods[place], valuation)
                own.artifacts(place)
        if folder not in valuations:
            run.artifacts(folder)
        link = run.link
        if table is not None and valuations:
            clients = list(next(iter(valuations.values())).contributions)
            link = log_overview(run, folder.resolve().name, table, clients, has_curves=False)
    if run.failed:
        raise InputError(f"{folder} could not be logged, and is unchanged. Try again once MLflow is back.")
    show_link(run, link)
