"""One valuation, from what the user set to the terminal and MLflow."""

from dataclasses import replace

from flce.audit.flags.screening import value_and_screen
from flce.core.progress import Progress
from flce.data.federation import Federation
from flce.pipelines.artifacts import (
    Saving,
    results_folder,
    surviving_a_full_disk,
    write_columns,
    write_valuation,
)
from flce.pipelines.inputs import Inputs, Output
from flce.pipelines.outcome import Outcome
from flce.pipelines.parsing import Values, take
from flce.pipelines.report.files import PAGE, make_audit, write_report
from flce.pipelines.report.settings import Flagging, Paying
from flce.pipelines.summary import show_link, show_valuation
from flce.pipelines.terminal import out
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.valuations import log_valuation
from flce.valuing.runner import value_repeats


def run_estimate(values: Values, inputs: Inputs, run: Run, progress: Progress) -> Outcome:
    output, flagging = take(values, Output), take(values, Flagging)
    if flagging.flags:
        valuation, screening = value_and_screen(inputs.source, inputs.settings, progress)
    else:
        valuation, screening = value_repeats(inputs.source, inputs.settings, progress), None
    valuation = replace(valuation, settings={**inputs.provenance, **valuation.settings})
    audit = make_audit(valuation, inputs.source, screening, take(values, Paying).amount())
    saving = Saving()
    if output.tracking or output.output:
        progress.start("Saving", None)
        run.tags({"mlflow.runName": f"{valuation.method} on {valuation.data['name']}"})
        log_valuation(run, valuation)
        with surviving_a_full_disk() as saving, results_folder(run, output.output) as folder:
            write_valuation(valuation, folder)
            if isinstance(inputs.source, Federation):
                write_columns(inputs.source, folder)
            audit = write_report(valuation, audit, folder)
        log_audit(run, audit)

    def show() -> None:
        show_valuation(valuation, audit)
        if output.output and not saving.error:
            out.print(f"Report: {output.output / PAGE}")
        show_link(run, run.link)

    return Outcome({**valuation.to_dict(), **audit.summary()}, show, unsaved=saving.error)
