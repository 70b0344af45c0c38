"""The description at the top of a valuation's page in MLflow."""

from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import number_format
from flce.pipelines.report.files import PAGE
from flce.pipelines.report.words import has_margins
from flce.tracking.runs import Run
from flce.tracking.views import as_text, link, page_link

MOST_CLIENTS = 12
"""MLflow cuts a long description short. The metrics and the report have every client."""
LONGEST_NAME = 40


def describe_estimate(run: Run, valuation: Valuation, *links: str, has_report: bool = True) -> None:
    """Link to the report, and give the largest contributions with their intervals.

    MLflow folds a description after a few lines, so they run on as text.
    """
    values, intervals = valuation.contributions, valuation.intervals if has_margins(valuation) else None
    number = number_format(max(map(abs, values.values()))).format
    figures = [
        f"**{as_text(client[:LONGEST_NAME])}** {number(values[client])}"
        + (" ({} to {})".format(*map(number, intervals[client])) if intervals else "")
        for client in sorted(values, key=values.__getitem__, reverse=True)[:MOST_CLIENTS]
    ]
    figures += [f"and {len(values) - MOST_CLIENTS:,} more"] * (len(values) > MOST_CLIENTS)
    report = [link("Open the report", page_link(run, PAGE)) + "."] * has_report
    warning = [f"**{valuation.why_unfit}**"] if valuation.why_unfit else []
    title = "Contributions, with 95% intervals:" if intervals else "Contributions, with no known margin:"
    run.describe([" ".join([*report, *links, *warning, title, "; ".join(figures) + "."])])
