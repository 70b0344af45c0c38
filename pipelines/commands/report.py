"""flce report"""

from pathlib import Path

from pydantic import Field

from flce.core.settings import Validated, take
from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.settings.shared import Output, Stored
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command


class Reporting(Validated):
    output: Path | None = Field(
        None, description="The folder to write to; by default the result's own, or report-ID for a run."
    )


@command(
    {"Options": [Stored, PayoutSettings, Reporting, Output]},
    without={"flags", "tracking", "experiment"},
    argument="result",
)
def report(values: Values) -> None:
    """Write the HTML report and spreadsheets of RESULT: a run's id, or a folder that --output wrote.

    The period, pot, currency, --withhold-flagged and --statements stay as they were, unless you give them.
    """
    from flce.pipelines.estimate.rewrite import rewrite_report
    from flce.pipelines.report.files import PAGE
    from flce.pipelines.terminal.jobs import print_result
    from flce.pipelines.terminal.valuations import show_files, show_valuation

    stored, output = take(values, Stored).result, take(values, Reporting).output
    result, folder, run_id = rewrite_report(stored, values, output)

    def show() -> None:
        show_valuation(result.valuation, result.audit)
        show_files(folder, statements=result.settings.statements)

    unchecked = {"flags": None} if result.audit.flags is None else {}
    as_json = result.valuation.fitness() | result.audit.summary() | unchecked
    print_result(values, as_json | {"report": folder / PAGE, "run_id": run_id}, show)
