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

from flce.audit.money import total
from flce.audit.payouts import gained_nothing
from flce.audit.stored import NAME, Audit, changed_parts, name_in
from flce.audit.verify.checks import Check, checked, differences
from flce.audit.verify.contributions import check_contributions
from flce.audit.verify.replay import traits
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.game import Profiles
from flce.core.progress import Progress, quietly
from flce.core.valuation import Valuation
from flce.pipelines.estimate.open import Inputs
from flce.pipelines.outputs.folders import statements_in
from flce.pipelines.outputs.spreadsheets import write_csv, write_workbook
from flce.pipelines.outputs.valuation_files import write_views
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK, read_page
from flce.pipelines.report.notices import withholding_warning
from flce.pipelines.report.page import render_payments
from flce.pipelines.report.rendering import has_this_layout
from flce.pipelines.report.statements import Statements
from flce.pipelines.report.tables import payment_table
from flce.pipelines.verification.cells import Difference, cells_differ, payment_rows, read_rows
from flce.sources.open import open_source

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, csv.Error, CalamineError)
"""The errors that reading an altered file may raise."""
TABULATED = (
    *("contributions", "intervals", "ranks", "grand_utility", "empty_utility", "data", "by_round"),
    *("uncertainty", "by_site", "by_class", "slices", "half_rows"),
)
"""The fields of `valuation.json` that payouts and tables are made from."""
REPLAYED = {("valuation.json", "settings"), ("valuation.json", "method"), (NAME, "profiles")}
"""The files and fields that a method's replay rests on, beside the utilities."""
OTHER_VERSION = "Another version of flce laid it out. Run flce report to make it again from the record."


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
    if utilities_changed or changed & REPLAYED:
        checks = [_without_verdict(check) for check in checks]
    figures_changed = changed & {("valuation.json", field) for field in TABULATED}
    if utilities_changed or figures_changed or any(check.status == "failed" for check in checks):
        reason = "They follow from the record, which is itself in doubt."
        checks.append(Check("Payouts", "not checked", reason))
        return checks + attempt("Tables", lambda: [_unchecked_tables(valuation, reason)])
    return checks + _check_money(valuation, audit, folder, {part for file, part in changed if file == NAME})


def _without_verdict(check: Check) -> Check:
    problems = (text.replace("but should be", "but the altered record gives") for text in check.problems)
    return replace(check, problems=tuple(problems))


def _unchecked_tables(valuation: Valuation, reason: str) -> Check:
    if problems := list(_columns_differ(valuation)):
        return checked("Tables", "The record contradicts itself.", problems)
    return Check("Tables", "not checked", reason)


def _profiles(valuation: Valuation, audit: Audit | None, inputs: Inputs | None) -> Profiles | None:
    """Return the clients' profiles in the result's order: from the data if it is given, or else as stored."""
    if inputs and traits(valuation).reads_profiles:
        source = open_source(inputs.subject, inputs.settings, Progress())
        if {*source.names} == {*valuation.contributions} and (profiles := source.profiles()):
            order = [source.names.index(client) for client in valuation.contributions]
            return Profiles(**{name: array[order] for name, array in asdict(profiles).items()})
    return audit.client_profiles() if audit else None


def _check_money(valuation: Valuation, audit: Audit | None, folder: Path, changed: set[str]) -> list[Check]:
    """Compare the audit and the tables with a new division of the pot that was sealed.

    `changed` names the audit's fields that are no longer as they were sealed.
    """
    right, flags_changed = audit and _as_sealed(valuation, audit, folder), "screening" in changed
    doubt = None
    if audit and right is None:
        doubt = "pot"
    elif "currency" in changed:
        doubt = "currency"
    elif right and right.withhold_flagged and flags_changed:
        doubt = "list of flags"
    if doubt:
        reason = f"The {doubt} in {NAME} is not the one that was sealed, so the right amounts are unknown."
        return [Check(name, "not checked", reason) for name in ("Payouts", "Tables")]
    payouts = _check_payouts(audit, right)
    if right and not right.requires_gain and gained_nothing(valuation):
        warning = "Its shares are by an older rule that paid even though nothing was gained: run flce report."
        payouts = replace(payouts, detail=f"{payouts.detail} {warning}")
    return [
        payouts,
        *attempt("Tables", lambda: _check_files(valuation, right, folder, flags_changed)),
        *attempt("Statements", lambda: _check_statements(valuation, right, folder)),
    ]


def _as_sealed(valuation: Valuation, audit: Audit, folder: Path) -> Audit | None:
    """Return the audit with its sealed pot divided again. An edited pot is recovered from a total."""
    seals = audit.seals.get(NAME, {})
    rules = {name: seals.get(name) == digest(True) for name in ("withhold_flagged", "withholds_unexamined")}
    amounts = dict.fromkeys(("pot", "payouts", "withheld", "payout_intervals"))
    unpaid = audit.model_copy(update=amounts | rules)
    totals = [cell.replace(",", "") for row in payment_rows(read_page(folder))[-1:] for cell in row]
    with suppress(InvalidOperation):
        totals.append(str(total(audit.payouts) + total(audit.withheld)))
    for pot in (audit.pot, None, *totals):
        if digest(pot) == seals.get("pot"):
            with quietly(), suppress(*MALFORMED):
                return unpaid if pot is None else unpaid.with_payouts(valuation, pot)
    return None


def _check_payouts(audit: Audit | None, right: Audit | None) -> Check:
    if audit is None or right is None or not (right.pot or audit.pot or audit.payouts):
        return Check("Payouts", "not checked", "No pot was divided.")
    problems = (
        problem
        for name in ("payouts", "withheld", "pot", "payout_intervals")
        for problem in differences(f"{NAME}: {name}", getattr(audit, name), getattr(right, name))
    )
    detail = f"Divided {Decimal(right.pot):,} again, to the cent." if right.pot else "No pot was sealed."
    if right.withheld:
        detail += f" Of that, {total(right.withheld):,} is withheld."
    if warning := withholding_warning(right):
        detail += f" {warning}"
    return checked("Payouts", detail, problems)


def _check_files(valuation: Valuation, audit: Audit | None, folder: Path, flags_changed: bool) -> list[Check]:
    """Write the tables again, and compare them cell by cell with those that the folder has."""
    found = [Difference("utility", problem) for problem in _columns_differ(valuation)]
    skip = ("flag", "evidence") if flags_changed else ()
    if (folder / "by_round.csv").exists() and read_rows(folder / "by_round.csv")[1][0] == "1":
        # Earlier releases counted from 1, whichever round was the first.
        valuation = replace(valuation, diagnostics=valuation.diagnostics | {"first_round": 1})
    with TemporaryDirectory() as scratch:
        again = Path(scratch)
        write_views(valuation, again, figures=False)
        if audit:
            write_csv(table := payment_table(valuation, audit), again / CSV)
            write_workbook({"Payouts": table}, again / WORKBOOK)
        names = sorted(path.name for path in again.iterdir() if (folder / path.name).exists())
        for name in names:
            found += cells_differ(name, read_rows(folder / name), read_rows(again / name), skip)
    page, checks = read_page(folder) if audit else "", []
    if page and not has_this_layout(page):
        checks.append(Check("Page", "not checked", OTHER_VERSION))
    elif audit and page:
        names.append(f"the payments in {PAGE}")
        if (payments := render_payments(valuation, audit)) not in page:
            found += cells_differ(f"{PAGE}, table of payments", payment_rows(page), payment_rows(payments))
            if not flags_changed:
                problem = f"{PAGE}: the table of payments is not the one that the record gives."
                found.append(Difference("", problem))
    if names or found:
        problems = (message for column, message in sorted(found, key=lambda cell: cell.column != "payout"))
        checks.insert(0, checked("Tables", f"Compared with the record: {', '.join(names)}.", problems))
    return checks


def _check_statements(valuation: Valuation, audit: Audit | None, folder: Path) -> list[Check]:
    """Compare the figures of the statements that are in the folder. Others may have been sent."""
    if not (audit and (paths := statements_in(folder))):
        return []
    statements, problems, unchecked = Statements(valuation, audit), [], False
    owners = {path: client for client, path in statements.paths.items()}
    for path in paths:
        name = name_in(folder, path)
        page = path.read_bytes().decode(errors="replace")
        if name in audit.files and not has_this_layout(page):  # Its file may be named by an earlier rule too.
            unchecked = True
        elif name not in owners or name not in audit.files:
            problems.append(f"{name} is not one of this result's statements.")
        elif statements.figures(owners[name]) not in page:
            problems.append(f"{name} does not show the figures that the record gives for {owners[name]}.")
    if unchecked and not problems:
        return [Check("Statements", "not checked", OTHER_VERSION)]
    return [checked("Statements", f"Compared the figures in {len(paths):,} with the record.", problems)]


def _columns_differ(valuation: Valuation) -> Iterator[str]:
    """A test metric's column repeats the utility, which shows a change even where no contribution moves."""
    columns = valuation.record.columns
    utilities = columns["utility"]
    for row in np.flatnonzero(utilities != (metric := columns.get(valuation.utility, utilities)))[:100]:
        place = f"utilities.parquet, row {row}"
        yield f"{place}: utility is {utilities[row]}, but {valuation.utility} is {metric[row]}."
