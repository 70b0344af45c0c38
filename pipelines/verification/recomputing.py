"""The checks that recompute a result's figures from its record: contributions, payouts and tables."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from decimal import Decimal, InvalidOperation
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from python_calamine import CalamineError

from flce.audit.payouts import gained_nothing
from flce.audit.stored import NAME, Audit, changed_parts
from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.contributions import check_contributions
from flce.audit.verify.replay import quietly, traits
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.game import Profiles
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.pipelines.inputs.opening import Inputs
from flce.pipelines.outputs.spreadsheets import write_csv
from flce.pipelines.outputs.valuation_files import write_views
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK, read_page
from flce.pipelines.report.page import generator, render_payments
from flce.pipelines.report.tables import payment_table, write_workbook
from flce.pipelines.verification.cells import Difference, cells_differ, payment_rows, read_rows
from flce.valuing.opening import open_source

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, csv.Error, CalamineError)
"""The errors that reading an altered file may raise."""
TABULATED = ("contributions", "intervals", "ranks", "grand_utility", "empty_utility", "data", "by_round")
"""The fields of `valuation.json` that payouts and tables are made from."""


def attempt(name: str, check: Callable[[], list[Check]]) -> list[Check]:
    try:
        return check()
    except MALFORMED as error:
        problem = str(error) if isinstance(error, InputError) else f"The result is malformed: {error!r}."
        return [checked(name, "Could not be completed.", [problem])]


def check_figures(
    valuation: Valuation, audit: Audit | None, folder: Path, inputs: Inputs | None, method: str | None
) -> list[Check]:
    """Check contributions, payouts and tables. `method` is the user's own, if the verifier names it.

    Once a part of the record is found altered, no figure that follows from it is presented as the right one.
    """
    try:
        changed = set(changed_parts(audit, valuation, folder)) if audit else set()
    except MALFORMED:
        changed = set()  # The check of the seals reports it.
    utilities_changed = any(file == "utilities.parquet" for file, _ in changed)
    checks = attempt(
        "Contributions", lambda: check_contributions(valuation, _profiles(valuation, audit, inputs), method)
    )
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


def _profiles(valuation: Valuation, audit: Audit | None, inputs: Inputs | None) -> Profiles | None:
    """Return the clients' profiles in the result's order: from the data if it is given, or else as stored."""
    if inputs and traits(valuation).reads_profiles:
        source = open_source(inputs.source, inputs.settings, Progress())
        if {*source.clients} == {*valuation.contributions} and (profiles := source.profiles()):
            order = [source.clients.index(client) for client in valuation.contributions]
            return Profiles(**{name: array[order] for name, array in asdict(profiles).items()})
    return audit.client_profiles() if audit else None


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
    """Return the audit with its sealed pot divided again. An edited pot is recovered from a total."""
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
