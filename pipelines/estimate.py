"""One valuation, from what the user set to the terminal and MLflow."""

from dataclasses import replace

import click

from flce.api import run as run_valuation
from flce.data.federation import Federation
from flce.pipelines.artifacts import (
    check_output,
    results_folder,
    surviving_a_full_disk,
    write_columns,
    write_valuation,
)
from flce.pipelines.flags import Values, take
from flce.pipelines.inputs import Output, open_inputs
from flce.pipelines.summary import show_data, show_link, show_valuation
from flce.pipelines.terminal import progress_bar
from flce.results import to_json
from flce.tracking.runs import start_run
from flce.tracking.valuations import log_valuation


def run_estimate(values: Values) -> None:
    output = take(values, Output)
    check_output(output.output)
    with progress_bar() as progress:
        inputs = open_inputs(values, progress)
        if isinstance(inputs.source, Federation):
            show_data(inputs.source, columns="data" in values)
        progress.start("Starting", None)
        with start_run("estimate", "estimate", output.experiment, enabled=output.tracking) as run:
            valuation = run_valuation(inputs.source, inputs.settings, progress)
            valuation = replace(valuation, settings={**inputs.provenance, **valuation.settings})
            if output.tracking or output.output:
                progress.start("Saving", None)
                run.tags({"mlflow.runName": f"{valuation.method} on {valuation.data['name']}"})
                log_valuation(run, valuation)
                with surviving_a_full_disk(), results_folder(run, output.output) as folder:
                    write_valuation(valuation, folder)
                    if isinstance(inputs.source, Federation):
                        write_columns(inputs.source, folder)
    if output.json_:
        click.echo(to_json({**valuation.to_dict(), "payouts": None, "run_id": run.id}))
    else:
        show_valuation(valuation)
        show_link(run, run.link)
