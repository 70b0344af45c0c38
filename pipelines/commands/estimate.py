"""flce estimate"""

from flce.core.errors import InputError
from flce.core.progress import collecting_warnings
from flce.core.settings import take
from flce.pipelines.estimate.settings import LAST_SECTIONS, Keeping, PayoutSettings
from flce.pipelines.settings.shared import SECTIONS, Output
from flce.pipelines.settings.values import Values
from flce.pipelines.terminal.parsing import command
from flce.settings import MethodSettings


@command(
    {**SECTIONS, "Method": [MethodSettings], **LAST_SECTIONS},
    common={
        "Data": "data client_column target ignore group test summary dataset",
        "What a client is valued by": "model utility method precision applicant more_data",
        "Payouts": "pot period owners statements output",
        "Running": "live config json_",
    },
)
def estimate(values: Values) -> None:
    """Value each client's data with one method, and divide a pot by the result.

    \b
    flce estimate --data north.csv --data south.csv --target outcome --pot 1000 --output result
    """
    estimate_and_show(values)


def estimate_and_show(values: Values) -> None:
    payout, output = take(values, PayoutSettings), take(values, Output).output
    is_saved = bool(output or take(values, Output).tracking)
    keeping = take(values, Keeping) if is_saved else Keeping(keep_model=False)
    if take(values, Keeping).is_asked and not is_saved:
        raise InputError("--keep-model has nowhere to write to. Add --output FOLDER.")
    if payout.statements and not is_saved:
        raise InputError("--statements has nowhere to write to. Add --output FOLDER.")
    from flce.pipelines.estimate.run import publish_estimate, run_estimate
    from flce.pipelines.report.notices import log_first_warnings
    from flce.pipelines.terminal.console import out, show_link
    from flce.pipelines.terminal.jobs import job, print_result
    from flce.pipelines.terminal.valuations import show_files, show_model, show_valuation

    with collecting_warnings() as warnings, job("estimate", values) as (inputs, run, progress):
        result = run_estimate(inputs, payout, keeping, progress, warnings)
        result = publish_estimate(result, run, output, progress)
        if values.get("live") == "flower":
            from flce.pipelines.deployment.serving import send_statements

            send_statements(result)

    def show() -> None:
        show_valuation(result.valuation, result.audit)
        if output and not run.unsaved:
            show_files(output, statements=payout.statements)
        elif not output:
            out.print("For the report, with the reasons and the method, add --output FOLDER.")
        show_model(result.audit.model, None if run.unsaved else output, run.id)
        show_link(run, run.link)

    if take(values, Output).json_:
        log_first_warnings(result.valuation, result.audit)
    as_json = {**result.valuation.to_dict(), **result.audit.summary(), "run_id": run.id}
    print_result(values, as_json, show, run.unsaved)
