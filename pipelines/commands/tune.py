"""flce tune"""

from flce.core.settings import take
from flce.data.load.settings import DataSettings
from flce.extensions.vertical.settings import VerticalSettings
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.pipelines.tuning.settings import TuneSettings
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.utilities.settings import GameSettings


@command(
    {
        "Data": [DataSettings, VerticalSettings],
        "Search": [TuneSettings, GameSettings],
        "Training": [Training],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={"empty"},
    common={
        "Data": "dataset data client_column target",
        "Search": "trials space model utility",
        "Output": "output json_ config",
    },
)
def tune(values: Values) -> None:
    """Search for the training settings that suit a data set. A setting given here is fixed, not searched."""
    from flce.pipelines.terminal.jobs import job, print_result
    from flce.pipelines.terminal.tunings import show_tuning
    from flce.pipelines.tuning.run import publish_tuning, run_tune

    with job("tune", values) as (inputs, run, progress):
        tuning = run_tune(values, inputs.subject, inputs.settings, inputs.provenance, run, progress)
        publish_tuning(tuning, run, take(values, Output).output)
    as_json = {**tuning.summary, "run_id": run.id}
    print_result(values, as_json, lambda: show_tuning(tuning, run), run.unsaved)
