"""flce report"""

from flce.pipelines.report.settings import Paying, Reporting, Stored
from flce.pipelines.settings.shared import Output
from flce.pipelines.settings.values import Values, take
from flce.pipelines.terminal.parsing import command


@command(
    {"Options": [Stored, Paying, Reporting, Output]}, without={"tracking", "experiment"}, argument="result"
)
def report(values: Values) -> None:
    """Write the HTML report and spreadsheets of RESULT: a run's id, or a folder that --output wrote."""
    from flce.pipelines.report.files import CSV, PAGE, WORKBOOK
    from flce.pipelines.report.rewriting import rewrite_report
    from flce.pipelines.terminal.console import out
    from flce.pipelines.terminal.jobs import print_result
    from flce.pipelines.terminal.valuations import show_valuation

    result, folder, run_id = rewrite_report(
        take(values, Stored).result, take(values, Paying).amount(), take(values, Reporting).output
    )

    def show() -> None:
        show_valuation(result.valuation, result.audit)
        out.print(f"Report: {folder / PAGE}, with {CSV} and {WORKBOOK}.")

    unchecked = {"flags": None} if result.audit.flags is None else {}
    print_result(
        values, {**result.audit.summary(), **unchecked, "report": folder / PAGE, "run_id": run_id}, show
    )
