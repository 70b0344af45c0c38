"""flce benchmark"""

import json

import click

from flce.data.settings import DataSettings
from flce.games.settings import GameSettings
from flce.pipelines.inputs import Output
from flce.pipelines.parsing import Values, command, take
from flce.pipelines.studies.catalogue import STUDIES
from flce.pipelines.studies.settings import Selection, StudyOutput
from flce.pipelines.studies.study import read_study
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.settings import MethodSettings


@command(
    {
        "Study": [Selection],
        "Data, in place of the study's": [DataSettings],
        "Settings, in place of the study's": [Training, GameSettings, MethodSettings],
        "Execution": [Execution],
        "Output": [StudyOutput, Output],
    },
    without=("seed", "repeats", "method", "method_options"),
    argument="study",
)
def benchmark(values: Values) -> int:
    """Run studies over data sets, seeds and methods.

    STUDY is a bundled study, a YAML file, or `paper` for all counterparts of Chen et al. (2024). Without
    one, the bundled studies are listed. A run that was stopped goes on where it was.
    """
    if take(values, Selection).study:
        from flce.pipelines.studies.pipeline import run_benchmark

        return run_benchmark(values)

    from flce.pipelines.terminal import out, show, table

    studies = [read_study(path) for path in STUDIES.values()]
    if take(values, Output).json_:
        click.echo(json.dumps({"studies": [study.model_dump(mode="json") for study in studies]}))
    else:
        rows = [(study.name, study.paper, study.description) for study in studies]
        show(out, table(["Study", "Chen et al.", "What it measures"], rows, text_columns=3))
        out.print("\nRun one with `flce benchmark STUDY`, or all of the paper's with `flce benchmark paper`.")
    return 0
