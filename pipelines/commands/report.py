"""flce report"""

from flce.pipelines.inputs import Output
from flce.pipelines.parsing import Values, command
from flce.pipelines.report.settings import Paying, Reporting, Stored


@command(
    {"Options": [Stored, Paying, Reporting, Output]}, without={"tracking", "experiment"}, argument="result"
)
def report(values: Values) -> None:
    """Write the HTML report and spreadsheets of RESULT: a run's id, or a folder that --output wrote."""
    from flce.pipelines.report.run import run_report

    run_report(values)
