"""flce campaign"""

from flce.data.settings import DataSettings, TableSettings
from flce.games.settings import GameSettings
from flce.pipelines.comparison.settings import CampaignSettings, CompareSettings
from flce.pipelines.inputs import Output
from flce.pipelines.parsing import Values, command
from flce.pipelines.tuning.settings import TuneSettings
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.settings import MethodSettings


@command(
    {
        "Data": [CampaignSettings, DataSettings],
        "Tuning": [TuneSettings, Training],
        "Comparison": [CompareSettings, MethodSettings, GameSettings],
        "Execution": [Execution],
        "Output": [Output],
    },
    without={*TableSettings.model_fields, "dataset", "data", "test", "method", "utility_options"},
)
def campaign(values: Values) -> int:
    """Tune, and then compare methods with the tuned settings, on each of several data sets."""
    from flce.pipelines.campaign import check_campaign, run_campaign
    from flce.pipelines.outcome import perform

    return perform("campaign", values, check_campaign, run_campaign)
