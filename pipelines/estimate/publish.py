"""Saving a paid result, and logging it to MLflow."""

from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from flce.core.progress import Progress
from flce.pipelines.estimate.pay import PaidResult
from flce.pipelines.outputs.saving import results_folder, surviving_a_full_disk
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.files import write_report
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.trials import link_to_best_trial
from flce.tracking.valuations import log_valuation


def publish_estimate(result: PaidResult, run: Run, output: Path | None, progress: Progress) -> PaidResult:
    """Write the files to MLflow and to `output`, and return the result with its audit sealed."""
    if not (run.store or output):
        return result
    valuation, audit, inputs = result.valuation, result.audit, result.inputs
    progress.start("Saving", None)
    run.tags({"mlflow.runName": f"{valuation.method} on {valuation.data['name']}"})
    with run.batched():
        log_valuation(run, valuation)
    link_to_best_trial(run, valuation.settings)
    with surviving_a_full_disk() as saving, results_folder(run, output) as folder:
        write_valuation(valuation, folder)
        if inputs and inputs.columns:
            write_csv(pd.DataFrame(map(asdict, inputs.columns)), folder / "columns.csv")
        if inputs and inputs.encoding:
            (folder / "encoding.json").write_text(inputs.encoding.model_dump_json(indent=1), encoding="utf-8")
        audit = write_report(valuation, audit, folder, statements=result.settings.statements)
    log_audit(run, audit)
    return replace(result, audit=audit, unsaved=saving.error)
