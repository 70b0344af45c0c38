"""flce app"""

from flce.data.load.settings import DataSettings
from flce.data.settings import TableSettings
from flce.live.protocol.settings import LiveSettings
from flce.pipelines.deployment.settings import AppSettings
from flce.pipelines.estimate.settings import LAST_SECTIONS
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.settings import MethodSettings
from flce.training.settings import Training
from flce.utilities.settings import GameSettings

POOLED_DATA = (
    DataSettings.model_fields.keys()
    - TableSettings.model_fields.keys()
    - {"test", "weighting", "folds", "encoding_from"}
)


@command(
    {
        "App": [AppSettings, LiveSettings],
        "Data": [DataSettings],
        "Training": [Training],
        "Game": [GameSettings],
        "Method": [MethodSettings],
        **LAST_SECTIONS,
    },
    without={*POOLED_DATA, "client_column", "live", "site_options", "scheduler"},
    argument="folder",
)
def app(values: Values) -> None:
    """Write a Flower app to FOLDER that runs `flce estimate` with these options on sites that `flce join`.

    Paths and your own modules are looked up in this working folder when the app runs.
    """
    from flce.pipelines.deployment.app_folder import make_app
    from flce.pipelines.terminal.console import out

    folder = make_app(values)
    out.print(f"Wrote the app. {folder / 'README.md'} has the commands for you and for the sites.")
