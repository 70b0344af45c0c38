"""The report of a saved valuation, perhaps for another pot."""

import logging
import shutil
from pathlib import Path

import click

from flce.audit.flags import screen_record
from flce.audit.stored import Audit, broken_seals, load_audit
from flce.errors import InputError
from flce.pipelines.artifacts import check_output
from flce.pipelines.flags import Values, take
from flce.pipelines.inputs import Output
from flce.pipelines.report.files import CSV, PAGE, RECORD, WORKBOOK, opened, write_report
from flce.pipelines.report.settings import Paying, Reporting, Stored
from flce.pipelines.summary import show_valuation
from flce.pipelines.terminal import out
from flce.results import load_valuation, to_json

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
        check_output(output)
        if not output.samefile(folder):
            for path in folder.iterdir():
                if path.name in (*RECORD, *audit.files):
                    shutil.copyfile(path, output / path.name)
    if pot is not None:
        if audit.pot not in (None, str(pot)):
            log.info("The pot was %s, and is %s in %s.", audit.pot, pot, output)
        audit = audit.paying(valuation, pot)
    audit = write_report(valuation, audit, output, fresh=False)
    if take(values, Output).json_:
        click.echo(to_json({**audit.summary(), "report": output / PAGE, "run_id": run_id}))
    else:
        show_valuation(valuation, audit)
        out.print(f"Report: {output / PAGE}, with {CSV} and {WORKBOOK}.")
