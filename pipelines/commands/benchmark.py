"""flce benchmark"""

import json
from contextlib import nullcontext

import click

from flce.core.settings import take
from flce.data.load.settings import DataSettings
from flce.pipelines.estimate.settings import ADVICE
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.studies.catalogue import STUDIES
from flce.pipelines.studies.settings import Selection, StudyOutput
from flce.pipelines.studies.study import read_study
from flce.pipelines.terminal.parsing import command
from flce.settings import MethodSettings
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.settings import GameSettings


@command(
    {
        "Study": [Selection],
        "Data, in place of the study's": [DataSettings],
        "Settings, in place of the study's": [Training, GameSettings, MethodSettings],
        "Execution": [Execution],
        "Output": [StudyOutput, Output],
    },
    without=("seed", "repeats", "method", "method_options", "owners", *ADVICE),
    common={"Options": "dataset seeds variants data target output tracking json_ config"},
    argument="study",
)
def benchmark(values: Values) -> int:
    """Run studies over data sets, seeds and methods.

    STUDY is a bundled study, a YAML file, or `paper` for all counterparts of Chen et al. (2024). Without
    one, the bundled studies are listed. A run that was stopped goes on where it was.
    """
    if take(values, Selection).study:
        return _run(values)

    from flce.pipelines.terminal.console import out, show_table

    studies = [read_study(path) for path in STUDIES.values()]
    if take(values, Output).json_:
        click.echo(json.dumps({"studies": [study.model_dump(mode="json") for study in studies]}))
    else:
        rows = [(study.name, study.paper, study.description) for study in studies]
        show_table(["Study", "Chen et al.", "What it measures"], rows, text_columns=3)
        out.print("\nRun one with `flce benchmark STUDY`, or all of the paper's with `flce benchmark paper`.")
    return 0


def _run(values: Values) -> int:
    """Run the studies that the user named, and return the exit status: 1 if a cell failed."""
    from flce.pipelines.outputs.folders import check_output
    from flce.pipelines.studies.run import log_study, plan_studies, publish_study, run_study
    from flce.pipelines.terminal.console import progress_bar, show_link
    from flce.pipelines.terminal.jobs import print_result, tracked
    from flce.pipelines.terminal.studies import show_study

    root, results, as_json = take(values, StudyOutput).output, [], []
    take(values, Output)  # A bad one is refused before any work.
    with progress_bar() as progress:
        progress.start("Reading the data", None)
        plans = plan_studies(values)
        for study, _ in plans:
            check_output(root / study.name)
        several = len(plans) > 1
        with tracked(f"{len(plans)} studies" if several else plans[0][0].name, "benchmark", values) as parent:
            for study, cells in plans:
                with parent.child(study.name, "benchmark") if several else nullcontext(parent) as run:
                    log_study(run, study)
                    results.append(result := run_study(study, cells, values, progress))
                    publish_study(result, run, root / study.name)
                    if failed := result.counts["failed"]:
                        run.error = parent.error = f"{failed:,} cells of {study.name} failed."
                as_json.append({**result.to_dict(), "run_id": run.id, "folder": str(root / study.name)})

    def show() -> None:
        for result in results:
            show_study(result, root / result.study.name)
        show_link(parent, parent.link)

    print_result(values, {"run_id": parent.id, "studies": as_json}, show)
    return int(any(result.counts["failed"] for result in results))
