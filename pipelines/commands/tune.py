"""flce tune"""

from flce.data.settings import DataSettings
from flce.games.settings import GameSettings
from flce.pipelines.inputs import Output, open_inputs
from flce.pipelines.parsing import Values, command
from flce.pipelines.tuning.settings import TuneSettings
from flce.training.execution import Execution
from flce.training.settings import Training


@command(
    {
        "Data": [DataSettings],
        "Search": [TuneSettings, GameSettings],
        "Training": [Training],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={"utility_options", "empty"},
)
def tune(values: Values) -> int:
    """Search for the training settings that suit a data set. A setting given here is fixed, not searched."""
    from flce.pipelines.outcome import perform
    from flce.pipelines.tuning.run import run_tune

    return perform("tune", values, open_inputs, run_tune)
