"""flce serve"""

from itertools import count
from pathlib import Path

from flce.core.settings import take
from flce.data.load.settings import DataSettings
from flce.data.settings import TableSettings
from flce.live.protocol.settings import LiveSettings
from flce.pipelines.commands.estimate import estimate_and_show
from flce.pipelines.deployment.settings import Serving
from flce.pipelines.estimate.settings import LAST_SECTIONS, PayoutSettings
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import SIMULATION, command
from flce.settings import MethodSettings
from flce.training.settings import Training
from flce.utilities.settings import GameSettings

AT_THE_SERVER = {"test", "weighting", "folds", "encoding_from"}
POOLED_DATA = DataSettings.model_fields.keys() - TableSettings.model_fields.keys() - AT_THE_SERVER


@command(
    {
        "Server": [Serving, LiveSettings],
        "Data": [DataSettings],
        "Training": [Training],
        "Game": [GameSettings],
        "Method": [MethodSettings],
        **LAST_SECTIONS,
    },
    without={*POOLED_DATA, *SIMULATION, "client_column", "live", "site_options", "scheduler"},
    common={
        "Server": "address site certificate certificate_key consortium",
        "Valuation": "target ignore group test model utility method precision",
        "Payouts": "pot period owners output config",
    },
)
def serve(values: Values) -> None:
    """Invite clients, wait until they join, value their data where it is, and send each its statement.

    \b
    flce serve --address flce.example.org --site north --site south --target outcome --pot 1000

    The result goes to --output, or to a new folder: result, result-2 and so on.
    """
    from flce.pipelines.deployment.serving import invite
    from flce.pipelines.outputs.folders import check_output

    unused = next(
        name for name in ("result" + f"-{n}" * (n > 1) for n in count(1)) if not Path(name).exists()
    )
    values = {"output": unused, **values, "live": "flower"}
    take(values, PayoutSettings)
    check_output(take(values, Output).output, "estimate")
    invite(values)
    estimate_and_show(values)
