"""One valuation with its flags and payouts, and how it is saved and logged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from pathlib import Path

import pandas as pd

from flce.audit.flags.rules import Screening
from flce.audit.flags.screening import value_and_screen
from flce.audit.stored import Audit
from flce.audit.verify.replay import traits
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.descriptions import Encoding
from flce.data.federation import Column
from flce.pipelines.inputs.opening import Inputs
from flce.pipelines.outputs.saving import results_folder, surviving_a_full_disk
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.files import write_report
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.valuations import log_valuation
from flce.valuing.opening import open_source
from flce.valuing.runner import value_repeats


@dataclass(frozen=True, eq=False)
class Audited:
    valuation: Valuation
    audit: Audit
    columns: Sequence[Column] = ()
    encoding: Encoding | None = None
    unsaved: str | None = None
    """Why the files are not in --output, if writing them failed."""


def run_estimate(inputs: Inputs, progress: Progress, *, pot: Decimal | None, flags: bool) -> Audited:
    if flags:
        valuation, screening = value_and_screen(inputs.source, inputs.settings, progress)
    else:
        valuation, screening = value_repeats(inputs.source, inputs.settings, progress), None
    valuation = replace(valuation, settings={**inputs.provenance, **valuation.settings})
    return Audited(valuation, make_audit(valuation, inputs, screening, pot), inputs.columns, inputs.encoding)


def make_audit(
    valuation: Valuation, inputs: Inputs | None, screening: Screening | None, pot: Decimal | None
) -> Audit:
    """Divide the pot, and keep the clients' profiles if the method cannot be replayed without them."""
    audit = Audit(screening=screening)
    if inputs and traits(valuation).reads_profiles:
        profiles = open_source(inputs.source, inputs.settings, Progress()).profiles()
        if profiles:
            audit.profiles = {name: array.tolist() for name, array in asdict(profiles).items()}
    return audit if pot is None else audit.paying(valuation, pot)


def publish_estimate(result: Audited, run: Run, output: Path | None, progress: Progress) -> Audited:
    """Write the files to MLflow and to `output`, and return the result with its audit sealed."""
    if not (run.store or output):
        return result
    valuation, audit = result.valuation, result.audit
    progress.start("Saving", None)
    run.tags({"mlflow.runName": f"{valuation.method} on {valuation.data['name']}"})
    log_valuation(run, valuation)
    with surviving_a_full_disk() as saving, results_folder(run, output) as folder:
        write_valuation(valuation, folder)
        if result.columns:
            write_csv(pd.DataFrame(map(asdict, result.columns)), folder / "columns.csv")
        if result.encoding:
            (folder / "encoding.json").write_text(result.encoding.model_dump_json(indent=1), encoding="utf-8")
        audit = write_report(valuation, audit, folder)
    log_audit(run, audit)
    return replace(result, audit=audit, unsaved=saving.error)
