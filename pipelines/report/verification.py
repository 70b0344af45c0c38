"""Every check of a result: its seals, its arithmetic, its files, its run and, if given, its data."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from python_calamine import CalamineError, CalamineWorkbook

from flce.audit.checks import Check, checked, differences
from flce.audit.replay import check_contributions, quietly
from flce.audit.retraining import check_source
from flce.audit.stored import NAME, Audit, broken_seals, changed_files, load_audit
from flce.data.federation import Federation
from flce.data.profiles import profiles
from flce.errors import InputError
from flce.pipelines.artifacts import write_valuation
from flce.pipelines.flags import SOURCES, Values, take
from flce.pipelines.inputs import Inputs, Output
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK, changed_page, opened
from flce.pipelines.report.page import generator, render_payments
from flce.pipelines.report.settings import Stored, Verifying
from flce.pipelines.report.sources import reopen
from flce.pipelines.report.tables import payment_table, write_workbook
from flce.pipelines.spreadsheets import write_csv
from flce.pipelines.terminal import out, printable, progress_bar
from flce.progress import Progress
from flce.results import load_valuation, to_json
from flce.tracking.audits import logged_and_expected
from flce.valuation import Valuation

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, csv.Error, CalamineError)
"""What an altered file raises on its way through code that was written for whole ones."""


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
            *_attempt("Seals", lambda: [_check_seals(valuation, audit, folder)]),
            *_attempt("Contributions", lambda: _check_contributions(valuation, audit, inputs)),
            *_attempt("Payouts", lambda: [_check_payouts(valuation, audit)]),
            *_attempt("Tables", lambda: _check_files(valuation, audit, folder)),
            *(_attempt("MLflow", lambda: [_check_run(run_id, valuation, audit)]) if run_id else []),
            *_attempt("Retraining", lambda: _check_data(valuation, inputs, verifying, progress)),
        ]
    verified = all(check.status != "failed" for check in checks)
    fingerprint = audit.fingerprint if audit else None
    if take(values, Output).json_:
        facts = {"verified": verified, "fingerprint": fingerprint, "run_id": run_id}
        click.echo(to_json({**facts, "checks": [asdict(check) for check in checks]}))
    else:
        _show(checks, verified, fingerprint)
    return int(not verified)


def _attempt(name: str, check: Callable[[], list[Check]]) -> list[Check]:
    try:
        return check()
    except MALFORMED as error:
        problem = str(error) if isinstance(error, InputError) else f"The result is malformed: {error!r}."
        return [checked(name, "Could not be completed.", [problem])]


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


def _check_contributions(valuation: Valuation, audit: Audit | None, inputs: Inputs | None) -> list[Check]:
    known = audit.client_profiles() if audit else None
    if (
        inputs
        and isinstance(inputs.source, Federation)
        and {*inputs.source.names} == {*valuation.contributions}
    ):
        clients = {client: inputs.source.clients[client] for client in valuation.contributions}
        known = profiles(replace(inputs.source, clients=clients))
    return check_contributions(valuation, known)


def _check_payouts(valuation: Valuation, audit: Audit | None) -> Check:
    if audit is None or not (audit.pot or audit.payouts):
        return Check("Payouts", "not checked", "No pot was divided.")
    with quietly():
        again = audit.paying(valuation, audit.pot)
    problems = (
        problem
        for name in ("payouts", "payout_intervals")
        for problem in differences(f"{NAME}: {name}", getattr(audit, name), getattr(again, name))
    )
    return checked("Payouts", f"Divided {Decimal(str(again.pot)):,} again, to the cent.", problems)


def _check_files(valuation: Valuation, audit: Audit | None, folder: Path) -> list[Check]:
    """Write the tables again, and compare them cell by cell with those that the folder has."""
    with TemporaryDirectory() as scratch:
        again = Path(scratch)
        write_valuation(valuation, again, figures=False)
        if audit:
            write_csv(table := payment_table(valuation, audit), again / CSV)
            write_workbook(table, again / WORKBOOK)
        tables = sorted(path.name for path in again.iterdir() if path.suffix in (".csv", ".xlsx"))
        names = [name for name in tables if (folder / name).exists()]
        problems = [*_columns_differ(valuation)]
        for name in names:
            problems += _cells_differ(name, _read(folder / name), _read(again / name))
    page = (folder / PAGE).read_text(encoding="utf-8") if audit and (folder / PAGE).exists() else ""
    checks = []
    if page and f'content="{generator()}"' not in page:
        reason = "Another version of flce laid it out. Run flce report to make it again from the record."
        checks.append(Check("Page", "not checked", reason))
    elif audit and page:
        names.append(f"the payments in {PAGE}")
        if render_payments(valuation, audit) not in page:
            problems.append(f"{PAGE}: the table of payments is not the one that the record gives.")
    if names or problems:
        checks.insert(0, checked("Tables", f"Compared with the record: {', '.join(names)}.", problems))
    return checks


def _columns_differ(valuation: Valuation) -> Iterator[str]:
    """A test metric's column repeats the utility, which shows a change even where no contribution moves."""
    columns = valuation.record.columns
    utilities = columns["utility"]
    for row in np.flatnonzero(utilities != (metric := columns.get(valuation.utility, utilities)))[:100]:
        place = f"utilities.parquet, row {row}"
        yield f"{place}: utility is {utilities[row]}, but {valuation.utility} is {metric[row]}."


def _read(path: Path) -> list[list[Any]]:
    if path.suffix == ".xlsx":
        with CalamineWorkbook.from_path(path) as workbook:
            return workbook.get_sheet_by_index(0).to_python()
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def _cells_differ(name: str, stated: list[list[Any]], expected: list[list[Any]]) -> Iterator[str]:
    """Columns are matched by name, so that a release can add one and still verify older results."""
    if len(stated) != len(expected):
        yield f"{name} has {len(stated):,} rows, but should have {len(expected):,}."
        return
    for number, (row, right) in enumerate(zip(stated[1:], expected[1:], strict=True), 2):
        cells = dict(zip(expected[0], right, strict=True))
        for column, cell in zip(stated[0], row, strict=False):
            yield from differences(f"{name}, row {number} ({right[0]}): {column}", cell, cells.get(column))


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
