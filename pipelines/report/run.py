"""The report of a saved valuation, perhaps for another pot."""

import json
import logging
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from flce.audit.flags.rules import screen_record
from flce.audit.stored import Audit, broken_seals, load_audit
from flce.core.digests import file_digest
from flce.core.errors import InputError
from flce.core.valuation import Valuation
from flce.pipelines.artifacts import results_folder, write_views
from flce.pipelines.folders import RESULT_FILES, VALUATION, check_output
from flce.pipelines.inputs import Output
from flce.pipelines.parsing import Values, take
from flce.pipelines.report.files import CSV, PAGE, RECORD, WORKBOOK, opened, write_report
from flce.pipelines.report.settings import Paying, Reporting, Stored
from flce.pipelines.summary import show_valuation
from flce.pipelines.terminal import out
from flce.tracking.runs import Run
from flce.valuing.saved import load_valuation, to_json

log = logging.getLogger("flce")


def run_report(values: Values) -> None:
    """A run in MLflow is never changed: its report goes to a folder, which can be verified on its own."""
    pot, result = take(values, Paying).amount(), take(values, Stored).result
    with opened(result) as (folder, run_id):
        valuation, audit = load_valuation(folder), load_audit(folder)
        if audit is None:
            audit = Audit(screening=screen_record(valuation))
        elif problem := next(broken_seals(audit, valuation, folder), None):
            raise InputError(f"{problem} A report would seal the change. See flce verify {result}.")
        output = take(values, Reporting).output or (Path(f"report-{run_id[:8]}") if run_id else folder)
        in_place = output.exists() and output.samefile(folder)
        if not in_place:
            check_output(output, "report")
            _refuse_another_valuation(folder, output)
        audit = audit.model_copy(update={"requires_gain": True})
        if amount := pot or audit.pot:
            if audit.pot not in (None, str(amount)):
                log.info("The pot was %s, and is now %s.", audit.pot, pot)
            audit = audit.paying(valuation, amount)
        with results_folder(Run(), output, adding=in_place) as scratch:
            _gather(valuation, audit, folder, scratch)
            audit = write_report(valuation, audit.model_copy(update={"files": {}}), scratch)
    if take(values, Output).json_:
        unchecked = {"flags": None} if audit.flags is None else {}
        click.echo(to_json({**audit.summary(), **unchecked, "report": output / PAGE, "run_id": run_id}))
    else:
        show_valuation(valuation, audit)
        out.print(f"Report: {output / PAGE}, with {CSV} and {WORKBOOK}.")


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


def _gather(valuation: Valuation, audit: Audit, folder: Path, scratch: Path) -> None:
    """Copy the record and the sealed files. Those that are missing or changed are made again."""
    for name in RECORD:
        if (folder / name).exists():
            shutil.copyfile(folder / name, scratch / name)
    spoilt = []
    for name in RESULT_FILES:
        if name in audit.files and name not in (PAGE, CSV, WORKBOOK):
            if (folder / name).is_file() and file_digest(folder / name) == audit.files[name]:
                shutil.copyfile(folder / name, scratch / name)
            else:
                spoilt.append(name)
    if not spoilt:
        return
    with TemporaryDirectory() as views:
        write_views(valuation, Path(views))
        for name in spoilt:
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
