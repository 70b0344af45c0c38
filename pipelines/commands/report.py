"""flce report"""

from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.report.settings import Reporting, Stored
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values, take
from flce.pipelines.terminal.parsing import command


@command(
    {"Options": [Stored, PayoutSettings, Reporting, Output]},
    without={"flags", "tracking", "experiment"},
    argument="result",
)
def report(values: Values) -> None:
    """Write the HTML report and spreadsheets of RESULT: a run's id, or a folder that --output wrote.

    The pot, its currency, --withhold-flagged and --statements stay as they were, unless you give them.
    """
    from flce.pipelines.estimate.rewrite import rewrite_report
    from flce.pipelines.report.files import PAGE
    from flce.pipelines.terminal.jobs import print_result
    from flce.pipelines.terminal.valuations import show_files, show_valuation

    result, folder, run_id = rewrite_report(
        take(values, Stored).result, values, take(values, Reporting).output
    )

    def show() -> None:
        show_valuation(result.valuation, result.audit)
        show_files(folder, statements=result.settings.statements)

    unchecked = {"flags": None} if result.audit.flags is None else {}
    print_result(
        values, {**result.audit.summary(), **unchecked, "report": folder / PAGE, "run_id": run_id}, show
    )
