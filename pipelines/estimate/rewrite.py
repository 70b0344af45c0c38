"""Paying by a saved result again, perhaps from another pot, and writing its report anew."""

import json
import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from flce.audit.detectors.screening import screen_record
from flce.audit.model_facts import ModelFacts
from flce.audit.stored import STATEMENTS, Audit, broken_seals
from flce.core.digests import file_digest
from flce.core.errors import InputError
from flce.core.folders import with_parents
from flce.core.settings import take
from flce.core.valuation import Valuation
from flce.joint.files import MODEL, model_files_in
from flce.pipelines.estimate.pay import PaidResult, pay_as_asked, require_examined
from flce.pipelines.estimate.settings import PayoutSettings
from flce.pipelines.outputs.folders import RESULT_FILES, VALUATION, check_output
from flce.pipelines.outputs.saving import results_folder
from flce.pipelines.outputs.valuation_files import write_views
from flce.pipelines.report.files import CSV, PAGE, RECORD, WORKBOOK, open_result, write_report
from flce.pipelines.settings.values import Values
from flce.tracking.runs import Run

log = logging.getLogger("flce")


def rewrite_report(
    result: str | None, values: Values, output: Path | None
) -> tuple[PaidResult, Path, str | None]:
    """Write the report of a folder or run, and return it with its folder and the run's id, if any.

    The period, pot, currency, withholding and statements stay as they were, unless `values` gives them.
    A run in MLflow is never changed: its report goes to a folder, which can be verified on its own.
    """
    with open_result(result) as (valuation, audit, folder, run_id):
        if audit is None:
            audit = Audit(screening=screen_record(valuation))
        elif problem := next(broken_seals(audit, valuation, folder), None):
            raise InputError(f"{problem} A report would seal the change. See flce verify {result}.")
        settings = _settings(audit, values)
        if settings.requires_examination and not audit.withheld_unexamined:  # What is withheld may stay so.
            require_examined(audit.screening)
        earlier_pot, audit = audit.pot, pay_as_asked(valuation, audit.screening, settings, audit)
        output = output or (Path(f"report-{run_id[:8]}") if run_id else folder)
        in_place = output.exists() and output.samefile(folder)
        if not in_place:
            check_output(output, "report")
            _refuse_another_valuation(folder, output)
        with results_folder(Run(), output, adding=in_place) as scratch:
            _gather(valuation, audit, folder, scratch)
            if audit.model and audit.model.files and not in_place:
                _copy_model(audit.model, folder, scratch)
            unfiled = audit.model_copy(update={"files": {}})
            audit = write_report(valuation, unfiled, scratch, statements=settings.statements)
    if earlier_pot not in (None, audit.pot):
        log.info("The pot was %s, and is now %s.", earlier_pot, audit.pot)
    return PaidResult(valuation, audit, settings), output, run_id


def _settings(audit: Audit, values: Values) -> PayoutSettings:
    """Return the settings that the audit was saved with, changed by those that are given."""
    had_statements = any(name.startswith(f"{STATEMENTS}/") for name in audit.files)
    saved: Values = {"pot": audit.pot, "period": audit.period, "statements": had_statements}
    if audit.withholding_declined or (audit.pot and not audit.withholds_by_default):
        saved["withhold_flagged"] = audit.withhold_flagged
    return take(saved | {name: value for name, value in values.items() if value is not None}, PayoutSettings)


def _refuse_another_valuation(folder: Path, output: Path) -> None:
    """An earlier report of the same valuation may be replaced."""
    if not (output / VALUATION).exists():
        return
    try:
        same = json.loads((output / VALUATION).read_bytes()) == json.loads((folder / VALUATION).read_bytes())
    except ValueError:
        same = False
    if not same:
        raise InputError(f"{output} holds another result. Choose another --output, or move that result away.")


def _copy_model(facts: ModelFacts, folder: Path, scratch: Path) -> None:
    if problem := next(facts.changed_files(folder), None):
        raise InputError(f"{problem} The record cannot make it again. Restore it, or move {MODEL} away.")
    for path in model_files_in(folder):
        shutil.copyfile(path, with_parents(scratch / MODEL / path.name))


def _gather(valuation: Valuation, audit: Audit, folder: Path, scratch: Path) -> None:
    """Copy the record and the sealed files. Those that are missing or changed are made again."""
    for name in RECORD:
        if (folder / name).exists():
            shutil.copyfile(folder / name, scratch / name)
    damaged = []
    for name in RESULT_FILES:
        if name in audit.files and name not in (PAGE, CSV, WORKBOOK):
            if (folder / name).is_file() and file_digest(folder / name) == audit.files[name]:
                shutil.copyfile(folder / name, scratch / name)
            else:
                damaged.append(name)
    if not damaged:
        return
    with TemporaryDirectory() as views:
        write_views(valuation, Path(views))
        for name in damaged:
            if Path(views, name).exists():
                shutil.copyfile(Path(views, name), scratch / name)
                log.info("%s was missing or changed, and is made again from the record.", name)
            elif (folder / name).exists():
                raise InputError(
                    f"{name} has changed since it was sealed, and the record cannot make it again. "
                    "Restore it, or move it out of the folder."
                )
            else:
                log.warning("%s is missing, and only the data can give it. The result goes without it.", name)
