"""The checks that recompute a result's figures from its record: contributions, payouts and tables."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from python_calamine import CalamineError

from flce.audit.payouts import gained_nothing
from flce.audit.stored import NAME, Audit, changed_parts
from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.contributions import check_contributions
from flce.audit.verify.replay import quietly
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.data.profiles import profiles
from flce.pipelines.artifacts import write_views
from flce.pipelines.inputs import Inputs
from flce.pipelines.report.comparing import Difference, cells_differ, payment_rows, read_rows
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK, read_page
from flce.pipelines.report.page import generator, render_payments
from flce.pipelines.report.tables import payment_table, write_workbook
from flce.pipelines.spreadsheets import write_csv

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, csv.Error, CalamineError)
"""What an altered file raises on its way through code that was written for whole ones."""
TABULATED = ("contributions", "intervals", "ranks", "grand_utility", "empty_utility", "data", "by_round")
"""The fields of `valuation.json` that payouts and tables are made from."""


def attempt(name: str, check: Callable[[], list[Check]]) -> list[Check]:
    try:
        return check()
    except MALFORMED as error:
        problem = str(error) if isinstance(error, InputError) else f"The result is malformed: {error!r}."
        return [checked(name, "Could not be completed.", [problem])]


def check_figures(
    valuation: Valuation, audit: Audit | None, folder: Path, inputs: Inputs | None
) -> list[Check]:
    """Check contributions, payouts and tables. Nothing that was altered may say what a figure should be."""
    try:
        changed = set(changed_parts(audit, valuation, folder)) if audit else set()
    except MALFORMED:
        changed = set()  # The check of the seals reports it.
    utilities_changed = any(file == "utilities.parquet" for file, _ in changed)
    checks = attempt("Contributions", lambda: _check_contributions(valuation, audit, inputs))
    if utilities_changed or changed & {
        ("valuation.json", "settings"),
        ("valuation.json", "method"),
        (NAME, "profiles"),
    }:
        checks = [_without_verdict(check) for check in checks]
    if (
        utilities_changed
        or changed & {("valuation.json", field) for field in TABULATED}
        or any(check.status == "failed" for check in checks)
    ):
        reason = "They follow from the record, which is itself in doubt."
        return [
            *checks,
            Check("Payouts", "not checked", reason),
            *attempt("Tables", lambda: [_unchecked_tables(valuation, reason)]),
        ]
    return [*checks, *_check_money(valuation, audit, folder, (NAME, "screening") in changed)]


def _without_verdict(check: Check) -> Check:
    problems = (
        problem.replace("but should be", "but the altered record gives") for problem in check.problems
    )
    return replace(check, problems=tuple(problems))


def _unchecked_tables(valuation: Valuation, reason: str) -> Check:
    if problems := list(_columns_differ(valuation)):
        return checked("Tables", "The record contradicts itself.", problems)
    return Check("Tables", "not checked", reason)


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


def _check_money(valuation: Valuation, audit: Audit | None, folder: Path, flags_changed: bool) -> list[Check]:
    """Compare the audit and the tables with a new division of the pot that was sealed."""
    right = audit and _as_sealed(valuation, audit, folder)
    if audit and right is None:
        reason = f"The pot in {NAME} is not the one that was sealed, so the right amounts are unknown."
        return [Check(name, "not checked", reason) for name in ("Payouts", "Tables")]
    payouts = _check_payouts(audit, right)
    if right and not right.requires_gain and gained_nothing(valuation):
        warning = "Its shares are by an older rule that paid even though nothing was gained: run flce report."
        payouts = replace(payouts, detail=f"{payouts.detail} {warning}")
    return [
        payouts,
        *attempt("Tables", lambda: _check_files(valuation, right, folder, flags_changed)),
    ]


def _as_sealed(valuation: Valuation, audit: Audit, folder: Path) -> Audit | None:
    """Return the audit with its sealed pot divided again. If it was edited, a total may show it."""
    unpaid = audit.model_copy(update=dict.fromkeys(("pot", "payouts", "payout_intervals")))
    totals = [row[-1].replace(",", "") for row in payment_rows(read_page(folder))[-1:] if row]
    with suppress(InvalidOperation):
        totals.append(str(sum(map(Decimal, (audit.payouts or {}).values()))))
    for pot in (audit.pot, None, *totals):
        if digest(pot) == audit.seals.get(NAME, {}).get("pot"):
            with quietly(), suppress(*MALFORMED):
                return unpaid if pot is None else unpaid.paying(valuation, pot)
    return None


def _check_payouts(audit: Audit | None, right: Audit | None) -> Check:
    if audit is None or right is None or not (right.pot or audit.pot or audit.payouts):
        return Check("Payouts", "not checked", "No pot was divided.")
    problems = (
        problem
        for name in ("payouts", "pot", "payout_intervals")
        for problem in differences(f"{NAME}: {name}", getattr(audit, name), getattr(right, name))
    )
    detail = f"Divided {Decimal(right.pot):,} again, to the cent." if right.pot else "No pot was sealed."
    return checked("Payouts", detail, problems)


def _check_files(valuation: Valuation, audit: Audit | None, folder: Path, flags_changed: bool) -> list[Check]:
    """Write the tables again, and compare them cell by cell with those that the folder has."""
    found = [Difference("utility", problem) for problem in _columns_differ(valuation)]
    skip = ("flag", "evidence") if flags_changed else ()
    with TemporaryDirectory() as scratch:
        again = Path(scratch)
        write_views(valuation, again, figures=False)
        if audit:
            write_csv(table := payment_table(valuation, audit), again / CSV)
            write_workbook(table, again / WORKBOOK)
        names = sorted(path.name for path in again.iterdir() if (folder / path.name).exists())
        for name in names:
            found += cells_differ(name, read_rows(folder / name), read_rows(again / name), skip)
    page, checks = read_page(folder) if audit else "", []
    if page and f'content="{generator()}"' not in page:
        reason = "Another version of flce laid it out. Run flce report to make it again from the record."
        checks.append(Check("Page", "not checked", reason))
    elif audit and page:
        names.append(f"the payments in {PAGE}")
        if (payments := render_payments(valuation, audit)) not in page:
            found += cells_differ(f"{PAGE}, table of payments", payment_rows(page), payment_rows(payments))
            if not flags_changed:
                found.append(
                    Difference("", f"{PAGE}: the table of payments is not the one that the record gives.")
                )
    if names or found:
        problems = (message for column, message in sorted(found, key=lambda cell: cell.column != "payout"))
        checks.insert(0, checked("Tables", f"Compared with the record: {', '.join(names)}.", problems))
    return checks


def _columns_differ(valuation: Valuation) -> Iterator[str]:
    """A test metric's column repeats the utility, which shows a change even where no contribution moves."""
    columns = valuation.record.columns
    utilities = columns["utility"]
    for row in np.flatnonzero(utilities != (metric := columns.get(valuation.utility, utilities)))[:100]:
        place = f"utilities.parquet, row {row}"
        yield f"{place}: utility is {utilities[row]}, but {valuation.utility} is {metric[row]}."
