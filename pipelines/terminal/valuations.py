"""A valuation with its payouts and flags, as the terminal shows it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from flce.audit.model_facts import ModelFacts
from flce.audit.money import total
from flce.audit.stored import STATEMENTS, Audit
from flce.core.text import listed, printable
from flce.core.valuation import Valuation
from flce.joint.files import MODEL
from flce.pipelines.outputs.formats import in_currency, money, number_format
from flce.pipelines.report.advice import below, sentences
from flce.pipelines.report.attendance import attendance_of, rounds_by_client
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK
from flce.pipelines.report.notices import MOST_NAMES, first_warnings
from flce.pipelines.report.words import describe_intervals, has_margins
from flce.pipelines.terminal.console import out, show_table

MOST_COLUMNS = 10
"""A wider table is left to the report and to its CSV file."""


def show_valuation(valuation: Valuation, audit: Audit) -> None:
    """Show the amounts, how sure they are, and whatever holds money back or was asked for by an option."""
    number = number_format(max(map(abs, valuation.contributions.values()))).format
    for warning in first_warnings(valuation, audit):
        out.print(printable(f"WARNING: {warning}") + "\n", style="bold red")
    _show_columns(_amounts(valuation, audit) | _figures(valuation, audit, number))
    if has_margins(valuation) or not valuation.uncertainty:
        out.print(
            valuation.uncertainty["summary"][0] if valuation.uncertainty else describe_intervals(valuation)
        )
    show_flags(audit)
    if audit.withheld and total(audit.withheld):
        names = [client for client, amount in audit.withheld.items() if float(amount)]
        amounts = f"{money(total(audit.withheld), audit.currency)} from {listed(names, MOST_NAMES)}"
        out.print(printable(f"Withheld: {amounts}. It goes to nobody else."), style="yellow")
    _show_parts(valuation, number)
    _show_advice(valuation)
    if audit.fingerprint:
        out.print(f"Fingerprint: {audit.fingerprint}")


def show_files(folder: Path, *, statements: bool) -> None:
    out.print(f"Report: {folder / PAGE}, with {CSV} and {WORKBOOK}.")
    if statements:
        out.print(f"Statements, one for each client: {folder / STATEMENTS}")


def show_model(facts: ModelFacts | None, folder: Path | None, run_id: str | None) -> None:
    if facts and facts.why_none:
        out.print(printable(f"Model: none. {facts.why_none}"))
    elif facts and (folder or run_id):
        place = folder / MODEL if folder else f"runs:/{run_id}/{MODEL}"
        out.print(printable(f"Model: {place}. {facts.trained_on}"))


def show_flags(audit: Audit) -> None:
    if audit.screening and audit.flags is None:
        out.print(printable(f"Flags: not checked. {' '.join(audit.screening.notes)}"))
    elif audit.screening and audit.withheld_unexamined:
        out.print(printable(f"Flags: not all clients were checked. {' '.join(audit.screening.notes)}"))
    for flag in audit.flags or ():
        out.print(printable(f"Flag on {flag.client} ({flag.kind}?): {flag.evidence}"), style="yellow")


def _show_advice(valuation: Valuation) -> None:
    """Show what was asked for, and whatever a board should act on. The report has the rest."""
    better = valuation.better_federation
    wanted = {"applicant", "more", *["together"] * bool(below(valuation.gain_over_alone or {}))}
    wanted |= {"better"} if better and better["overall"]["advised"] else set()
    for sentence in (text for question, text in sentences(valuation).items() if question in wanted):
        out.print(printable(sentence))


def _show_columns(columns: Mapping[str, list[str]]) -> None:
    show_table([*map(printable, columns)], zip(*columns.values(), strict=True))
    out.print()


def _amounts(valuation: Valuation, audit: Audit) -> dict[str, list[str]]:
    clients = list(valuation.contributions)
    columns = {"Client": clients}
    if audit.payouts:
        columns[in_currency("Payout", audit.currency)] = [money(audit.payouts[client]) for client in clients]
    if (withheld := audit.withheld) and total(withheld):
        columns["Withheld"] = [money(withheld[client]) if client in withheld else "" for client in clients]
    if audit.payout_intervals and has_margins(valuation):
        columns["95% interval"] = [" to ".join(map(money, audit.payout_intervals[c])) for c in clients]
    shares = audit.shares(valuation).values
    return columns | {"Share": [f"{float(shares[client]):.1%}" for client in clients]}


def _figures(valuation: Valuation, audit: Audit, number: Callable[[float], str]) -> dict[str, list[str]]:
    clients = list(valuation.contributions)
    title = "Contribution" if valuation.kind == "table" else f"Contribution to {valuation.utility}"
    columns = {title: [number(value) for value in valuation.contributions.values()]}
    if valuation.intervals and has_margins(valuation) and not audit.payouts:
        columns["95% interval"] = [" to ".join(map(number, valuation.intervals[c])) for c in clients]
    for size in (name for name in ("rows", "columns") if name in valuation.data):
        columns[size.capitalize()] = [f"{valuation.data[size][client]:,}" for client in clients]
    if attendance := attendance_of(valuation, audit):
        counts = [len(numbers) for numbers in rounds_by_client(attendance, clients).values()]
        if min(counts) < len(attendance):
            columns["Rounds"] = [f"{count:,} of {len(attendance):,}" for count in counts]
    return columns


def _show_parts(valuation: Valuation, number: Callable[[float], str]) -> None:
    clients = list(valuation.contributions)
    if (slices := valuation.slices) and valuation.test_set:
        heading = f"Each contribution by {valuation.test_set['explain_by']}:"
        is_wide = len(slices) > MOST_COLUMNS
        out.print("\n" + printable(f"{heading} see the report, or slices.csv." if is_wide else heading))
        if not is_wide:
            rows = ([client, *(number(part[client]) for part in slices.values())] for client in clients)
            show_table(["Client", *map(printable, slices)], rows)
            out.print()
