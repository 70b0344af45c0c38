"""flce estimate"""

from flce.pipelines.report.settings import Flagging, Paying
from flce.pipelines.settings.shared import SECTIONS, Output
from flce.pipelines.settings.values import Values, take
from flce.pipelines.terminal.parsing import command
from flce.training.execution import Execution
from flce.valuing.settings import MethodSettings


@command(
    {
        **SECTIONS,
        "Method": [MethodSettings],
        "Payouts": [Paying, Flagging],
        "Execution": [Execution],
        "Output": [Output],
    }
)
def estimate(values: Values) -> None:
    """Value each client's data with one method."""
    pot, output = take(values, Paying).amount(), take(values, Output).output
    from flce.pipelines.report.estimation import publish_estimate, run_estimate
    from flce.pipelines.report.files import PAGE
    from flce.pipelines.terminal.console import out, show_link
    from flce.pipelines.terminal.jobs import job, print_result
    from flce.pipelines.terminal.valuations import show_valuation

    with job("estimate", values) as (inputs, run, progress):
        result = run_estimate(inputs, progress, pot=pot, flags=take(values, Flagging).flags)
        result = publish_estimate(result, run, output, progress)

    def show() -> None:
        show_valuation(result.valuation, result.audit)
        if output and not result.unsaved:
            out.print(f"Report: {output / PAGE}")
        show_link(run, run.link)

    as_json = {**result.valuation.to_dict(), **result.audit.summary(), "run_id": run.id}
    print_result(values, as_json, show, result.unsaved)
