"""flce join"""

from flce.data.settings import TableSettings
from flce.live.protocol.settings import SitePolicy
from flce.pipelines.deployment.settings import Joining, SiteFiles
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.training.execution import Execution

SITES_CHOICES = {"encoding", "decimal", "missing", "encoder"}
SERVERS_CHOICES = {*TableSettings.model_fields, "scheduler", "cache"} - SITES_CHOICES


@command(
    {
        "Data": [SiteFiles, TableSettings],
        "Connection": [Joining],
        "What this site allows": [SitePolicy],
        "Execution": [Execution],
    },
    without=SERVERS_CHOICES,
)
def join(values: Values) -> None:
    """Take part in a Flower federation with this site's file, until Ctrl-C. No row leaves the site.

    The site runs only its installed flce and the models of --allow-model, never code from the server.
    It logs all that it sends: by default in the working folder, under the name of --data with .sent.jsonl.
    """
    from flce.pipelines.deployment.joining import run_site

    run_site(values)
