"""Every check of a result: its seals, its arithmetic, its files, its run and, if given, its data."""

from dataclasses import asdict
from pathlib import Path

import click

from flce.audit.stored import NAME, Audit, broken_seals, changed_files, load_audit
from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.retraining import check_source
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.pipelines.inputs import Inputs, Output
from flce.pipelines.parsing import SOURCES, Values, take
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK, changed_page, opened
from flce.pipelines.report.recomputing import attempt, check_figures
from flce.pipelines.report.settings import Stored, Verifying
from flce.pipelines.report.sources import reopen
from flce.pipelines.terminal import out, printable, progress_bar
from flce.tracking.audits import logged_and_expected
from flce.valuing.saved import load_valuation, to_json


def run_verify(values: Values) -> int:
    """Print the checks, and return 1 if any failed."""
    verifying, has_source = take(values, Verifying), any(values.get(name) for name in SOURCES)
    for name in sorted(values.keys() - {"result", "json_", "threads"})[: not has_source]:
        raise InputError(
            f"--{name.replace('_', '-')} has no effect without the data. Add it, or leave this out."
        )
    with progress_bar() as progress, opened(take(values, Stored).result) as (folder, run_id):
        valuation, audit = load_valuation(folder), load_audit(folder)
        inputs = reopen(valuation, values, progress) if has_source else None
        progress.start("Recomputing", None)
        checks = [
            # Seals come later, since they name only a file or a field, and these name the client and amount.
            *check_figures(valuation, audit, folder, inputs),
            *attempt("Seals", lambda: [_check_seals(valuation, audit, folder)]),
            *(attempt("MLflow", lambda: [_check_run(run_id, valuation, audit)]) if run_id else []),
            *attempt("Retraining", lambda: _check_data(valuation, inputs, verifying, progress)),
        ]
    verified = all(check.status != "failed" for check in checks)
    fingerprint = audit.fingerprint if audit else None
    if take(values, Output).json_:
        facts = {"verified": verified, "fingerprint": fingerprint, "run_id": run_id}
        click.echo(to_json({**facts, "checks": [asdict(check) for check in checks]}))
    else:
        _show(checks, verified, fingerprint)
    return int(not verified)


def _check_seals(valuation: Valuation, audit: Audit | None, folder: Path) -> Check:
    if audit is not None:
        problems = [*broken_seals(audit, valuation, folder), *changed_files(audit, folder)]
        problems += changed_page(audit, folder)
        return checked(
            "Seals", "Compared every field, column and file, and the flags, with its digest.", problems
        )
    if any((folder / name).exists() for name in (PAGE, CSV, WORKBOOK)):
        return checked("Seals", "There is a report, but nothing behind it.", [f"{NAME} is missing."])
    return Check(
        "Seals", "not checked", f"There is no {NAME}, so a changed setting or timing would not show."
    )


def _check_run(run_id: str, valuation: Valuation, audit: Audit | None) -> Check:
    logged, expected = logged_and_expected(run_id, valuation, audit)
    problems = (
        f"MLflow: {key} is {logged[key]}, but the files give {expected[key]}."
        if len(str(logged[key])) < 100
        else next(differences(f"MLflow: {key}", logged[key], expected[key]))
        for key in logged
        if logged[key] != expected[key]
    )
    return checked("MLflow", f"Compared {len(logged):,} metrics and parameters with the files.", problems)


def _check_data(
    valuation: Valuation, inputs: Inputs | None, verifying: Verifying, progress: Progress
) -> list[Check]:
    if inputs is None:
        flag = next((name for name in SOURCES if valuation.settings.get(name)), "data")
        return [
            Check(
                "Retraining", "not checked", f"The utilities are taken on trust. Give --{flag} to test them."
            )
        ]
    return check_source(
        valuation,
        inputs.source,
        inputs.settings,
        progress,
        sample=verifying.sample,
        tolerance=verifying.tolerance,
    )


def _show(checks: list[Check], verified: bool, fingerprint: str | None) -> None:
    for check in checks:
        status, style = {"passed": ("passed", "green"), "failed": ("FAILED", "bold red")}.get(
            check.status, (check.status, "yellow")
        )
        out.print(f"{status:<13}", style=style, end="")
        out.print(printable(f"{check.name}. {check.detail}"))
        for problem in check.problems:
            out.print(printable(f"{'':<15}{problem}"))
    skipped = ", ".join(check.name.lower() for check in checks if check.status == "not checked")
    out.print(f"\nVerified{skipped and f' (not checked: {skipped})'}." if verified else "\nNOT verified.")
    if verified and fingerprint:
        out.print(printable(f"Fingerprint, to compare with the one that you were given: {fingerprint}"))
