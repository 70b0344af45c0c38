"""Valuing the clients and examining them, up to a paid result, and how that is saved and logged."""

from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from flce.audit.detectors.screening import screen, screen_record, value_and_screen
from flce.core.features import Need, offers
from flce.core.progress import Progress, each_message_once
from flce.core.valuation import Valuation
from flce.pipelines.estimate.description import describe_estimate
from flce.pipelines.estimate.keeping import keep_model
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.estimate.pay import (
    PaidResult,
    pay_as_asked,
    require_examinable,
    require_examined,
    source_facts,
)
from flce.pipelines.estimate.settings import Keeping, PayoutSettings
from flce.pipelines.outputs.saving import results_folder, surviving_a_full_disk
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.files import write_report
from flce.sources.joint import JointTraining
from flce.sources.open import kind_of
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.trials import link_to_best_trial
from flce.tracking.valuations import log_valuation
from flce.valuing.value import value_repeats


@each_message_once()
def run_estimate(
    inputs: Inputs, settings: PayoutSettings, keeping: Keeping, progress: Progress, warnings: list[str]
) -> PaidResult:
    """Value, examine and pay. `warnings` holds those given so far, and grows while the valuation runs."""
    if settings.requires_examination:
        require_examinable(inputs)
    joint = JointTraining(inputs.subject, inputs.settings)
    also = joint.alongside if keeping.is_wanted and offers(kind_of(inputs.subject), Need.SITES) else None
    if settings.flags:
        valuation, screening = value_and_screen(inputs.subject, inputs.settings, progress, also)
    else:
        valuation, screening = value_repeats(inputs.subject, inputs.settings, progress, also), None
    valuation = replace(valuation, settings={**inputs.provenance, **valuation.settings})
    audit = pay_as_asked(valuation, screening, settings, source_facts(valuation, inputs, list(warnings)))
    if keeping.is_wanted:
        progress.start("Training the joint model", None)
    model = keep_model(joint, valuation, screening, keeping)
    return PaidResult(valuation, audit.model_copy(update={"model": model.facts}), settings, inputs, model)


def examine_and_pay(
    valuation: Valuation, inputs: Inputs | None, settings: PayoutSettings, keeping: Keeping
) -> PaidResult:
    """Pay by a finished valuation. Without `inputs`, only its record can be examined."""
    if inputs:
        if settings.requires_examination:
            require_examinable(inputs)
        screening = screen(valuation, inputs.subject, inputs.settings, Progress())
    else:
        screening = screen_record(valuation)
        if settings.requires_examination:
            require_examined(screening)
    audit = pay_as_asked(valuation, screening, settings, source_facts(valuation, inputs))
    joint = JointTraining(inputs.subject, inputs.settings) if inputs else None
    model = keep_model(joint, valuation, screening, keeping)
    return PaidResult(valuation, audit.model_copy(update={"model": model.facts}), settings, model=model)


def publish_estimate(result: PaidResult, run: Run, output: Path | None, progress: Progress) -> PaidResult:
    """Write the files to MLflow and to `output`, and return the result with its audit sealed."""
    if not (run.store or output):
        return result
    valuation, audit, inputs = result.valuation, result.audit, result.inputs
    progress.start("Saving", None)
    run.tags({"mlflow.runName": f"{valuation.method} on {valuation.data['name']}"})
    describe_estimate(run, valuation)
    with run.batched():
        log_valuation(run, valuation)
    link_to_best_trial(run, valuation.settings)
    with surviving_a_full_disk(run), results_folder(run, output) as folder:
        write_valuation(valuation, folder)
        if inputs and inputs.columns:
            write_csv(pd.DataFrame(map(asdict, inputs.columns)), folder / "columns.csv")
        if inputs and inputs.encoding:
            (folder / "encoding.json").write_text(inputs.encoding.model_dump_json(indent=1), encoding="utf-8")
        result.model.write(folder)
        audit = write_report(valuation, audit, folder, statements=result.settings.statements)
    log_audit(run, audit)
    return replace(result, audit=audit)
