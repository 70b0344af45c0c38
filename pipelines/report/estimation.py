"""One valuation with its flags and payouts, and how it is saved and logged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from pathlib import Path

import pandas as pd

from flce.audit.detectors.flag import Screening
from flce.audit.detectors.screening import value_and_screen
from flce.audit.money import Money
from flce.audit.stored import Audit
from flce.audit.verify.replay import traits
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.encoding import Encoding
from flce.data.schema import Column
from flce.pipelines.inputs.opening import Inputs
from flce.pipelines.outputs.saving import results_folder, surviving_a_full_disk
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.outputs.valuation_files import write_valuation
from flce.pipelines.report.files import write_report
from flce.pipelines.report.settings import Settling
from flce.sources.open import open_source
from flce.tracking.audits import log_audit
from flce.tracking.runs import Run
from flce.tracking.trials import link_to_best_trial
from flce.tracking.valuations import log_valuation
from flce.valuing.value import value_repeats


@dataclass(frozen=True, eq=False)
class Audited:
    valuation: Valuation
    audit: Audit
    columns: Sequence[Column] = ()
    encoding: Encoding | None = None
    statements: bool = False
    """Whether the files include a statement for each client."""
    unsaved: str | None = None
    """Why the files are not in --output, if writing them failed."""


def run_estimate(
    inputs: Inputs,
    progress: Progress,
    *,
    pot: Money | None,
    flags: bool,
    settling: Settling,
    warnings: list[str],
) -> Audited:
    """`warnings` holds those given so far, and grows while the valuation runs."""
    if flags:
        valuation, screening = value_and_screen(inputs.source, inputs.settings, progress)
    else:
        valuation, screening = value_repeats(inputs.source, inputs.settings, progress), None
    valuation = replace(valuation, settings={**inputs.provenance, **valuation.settings})
    audit = make_audit(valuation, inputs, screening, pot, withhold_flagged=settling.withhold_flagged)
    audit = audit.model_copy(update={"warnings": list(warnings)})
    return Audited(valuation, audit, inputs.columns, inputs.encoding, settling.statements)


def make_audit(
    valuation: Valuation,
    inputs: Inputs | None,
    screening: Screening | None,
    pot: Money | Decimal | None,
    *,
    withhold_flagged: bool = False,
) -> Audit:
    """Divide the pot, and keep what only the source knows: who took part when, and the clients' profiles."""
    audit = Audit(screening=screening, withhold_flagged=withhold_flagged)
    audit.attendance = getattr(inputs.source, "attendance", None) if inputs else None
    if inputs and audit.attendance:
        owner_of = {name: owner for owner, names in inputs.settings.owners.items() for name in names}
        audit.attendance = {
            number: sorted({owner_of.get(name, name) for name in names})
            for number, names in audit.attendance.items()
        }
    if inputs and traits(valuation).reads_profiles:
        profiles = open_source(inputs.source, inputs.settings, Progress()).profiles()
        if profiles:
            audit.profiles = {name: array.tolist() for name, array in asdict(profiles).items()}
    return audit if pot is None else audit.paying(valuation, pot)


def require_examined(screening: Screening | None) -> None:
    """Refuse to withhold from the flagged where nobody was examined, which would clear everybody."""
    if not (screening and screening.flags) and Audit(screening=screening).flags is None:
        cause = " ".join(screening.notes) if screening else "It was made with --no-flags."
        raise InputError(
            f"There are no flags to withhold by in this valuation. {cause} Run flce estimate with flags on, "
            "or in Python give report the federation."
        )


def publish_estimate(result: Audited, run: Run, output: Path | None, progress: Progress) -> Audited:
    """Write the files to MLflow and to `output`, and return the result with its audit sealed."""
    if not (run.store or output):
        return result
    valuation, audit = result.valuation, result.audit
    progress.start("Saving", None)
    run.tags({"mlflow.runName": f"{valuation.method} on {valuation.data['name']}"})
    with run.batched():
        log_valuation(run, valuation)
    link_to_best_trial(run, valuation.settings)
    with surviving_a_full_disk() as saving, results_folder(run, output) as folder:
        write_valuation(valuation, folder)
        if result.columns:
            write_csv(pd.DataFrame(map(asdict, result.columns)), folder / "columns.csv")
        if result.encoding:
            (folder / "encoding.json").write_text(result.encoding.model_dump_json(indent=1), encoding="utf-8")
        audit = write_report(valuation, audit, folder, statements=result.statements)
    log_audit(run, audit)
    return replace(result, audit=audit, unsaved=saving.error)
