"""flce summarize"""

from pathlib import Path

from pydantic import Field

from flce.core.errors import InputError
from flce.core.settings import Validated, take
from flce.data.settings import TableSettings
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.summaries.settings import NOT_FOR_SITES, Disclosure, SummarySettings


class SummaryPaths(Validated):
    data: Path | None = Field(None, description="This client's table, or its folder of images.")
    output: Path | None = Field(None, description="The file to write, named for the client: north.json.")
    preview: bool = Field(
        False, description="Write and spend nothing. Show what the file would tell, or what --epsilon costs."
    )


@command(
    {"Data": [SummaryPaths, TableSettings], "What this client discloses": [Disclosure]},
    without=NOT_FOR_SITES,
    common={
        "Data": "data target ignore group missing recode output",
        "What this client discloses": "preview epsilon plan again config",
    },
)
def summarize(values: Values) -> None:
    """Write one file of sums from which this client can be valued, with no server or network.

    \b
    flce summarize --data north.csv --target outcome --output north.json
    """
    if isinstance(tables := values.get("data"), list):  # A config may be shared with flce estimate.
        raise InputError(f"A summary is of one table, and the config names {len(tables)}. Give one --data.")
    paths, settings = take(values, SummaryPaths), take(values, SummarySettings)
    if paths.data is None or not (paths.output or paths.preview):
        raise InputError(
            "Give the table and a new file: flce summarize --data FILE --target COLUMN --output FILE."
        )
    from flce.pipelines.terminal.console import out
    from flce.pipelines.terminal.summaries import show_costs, show_disclosure
    from flce.summaries.site import summarize as site

    if paths.output and not paths.preview:
        show_disclosure(site.summarize(paths.data, paths.output, **settings.given()))
        out.print(f"Wrote {paths.output}. Read it, and send it to whoever runs flce estimate --summary.")
        return
    rows = site.read_rows(paths.data, settings)
    if settings.epsilon:
        from flce.summaries.site.trial import USUAL_EPSILONS, costs_of_noise

        show_costs(costs_of_noise(rows, [settings.epsilon, *USUAL_EPSILONS]))
    else:
        show_disclosure(site.make_summary(rows, settings))
    out.print("Nothing was written or spent.")
