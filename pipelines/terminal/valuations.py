"""A valuation with its payouts and flags, as the terminal shows it."""

from collections.abc import Callable, Mapping
from pathlib import Path

from flce.audit.money import total
from flce.audit.payouts import NOTHING_GAINED, WITHHOLDING
from flce.audit.stored import STATEMENTS, Audit
from flce.core.progress import describe_bytes
from flce.core.text import listed
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import (
    describe_game,
    describe_test_set,
    in_currency,
    money,
    number_format,
    places,
)
from flce.pipelines.report.attendance import attendance_of, rounds_by_client
from flce.pipelines.report.files import CSV, PAGE, WORKBOOK
from flce.pipelines.report.notices import MOST_NAMES, first_warnings
from flce.pipelines.report.words import describe_fitting
from flce.pipelines.terminal.console import out, printable, show_table

MOST_COLUMNS = 10
"""A wider table is left to the report and to its CSV file."""


def show_valuation(valuation: Valuation, audit: Audit) -> None:
    number = number_format(max(map(abs, valuation.contributions.values()))).format
    _show_columns(_figures(valuation, audit, number) | _amounts(valuation, audit))
    _show_parts(valuation, number)
    _show_sureness(valuation)
    _show_work(valuation)
    _show_rule(audit)
    show_flags(audit)
    for warning in first_warnings(valuation, audit):
        out.print(printable(f"WARNING: {warning}"), style="bold red")
    if audit.fingerprint:
        out.print(f"Fingerprint: {audit.fingerprint}")


def show_files(folder: Path, *, statements: bool) -> None:
    out.print(f"Report: {folder / PAGE}, with {CSV} and {WORKBOOK}.")
    if statements:
        out.print(f"Statements, one for each client: {folder / STATEMENTS}")


def show_flags(audit: Audit) -> None:
    if audit.screening and audit.flags is None:
        out.print(printable(f"Flags: not checked. {' '.join(audit.screening.notes)}"))
    elif audit.screening and audit.withheld_unexamined:
        out.print(printable(f"Flags: not all clients were checked. {' '.join(audit.screening.notes)}"))
    for flag in audit.flags or ():
        out.print(printable(f"Flag on {flag.client} ({flag.kind}?): {flag.evidence}"), style="yellow")


def _show_columns(columns: Mapping[str, list[str]]) -> None:
    show_table([*map(printable, columns)], zip(*columns.values(), strict=True))
    out.print()


def _figures(valuation: Valuation, audit: Audit, number: Callable[[float], str]) -> dict[str, list[str]]:
    clients = list(valuation.contributions)
    columns = {"Client": clients}
    for size in (name for name in ("rows", "columns") if name in valuation.data):
        columns[size.capitalize()] = [f"{valuation.data[size][client]:,}" for client in clients]
    if attendance := attendance_of(valuation, audit):
        counts = [len(numbers) for numbers in rounds_by_client(attendance, clients).values()]
        if min(counts) < len(attendance):
            columns["Rounds"] = [f"{count:,} of {len(attendance):,}" for count in counts]
    columns["Contribution"] = [number(value) for value in valuation.contributions.values()]
    if valuation.intervals:
        columns["95% interval"] = [" to ".join(map(number, valuation.intervals[c])) for c in clients]
    if valuation.ranks:
        columns["Rank"] = [places(valuation.ranks[client]) for client in clients]
    return columns


def _amounts(valuation: Valuation, audit: Audit) -> dict[str, list[str]]:
    clients, columns = list(valuation.contributions), {}
    if audit.payouts:
        columns[in_currency("Payout", audit.currency)] = [money(audit.payouts[client]) for client in clients]
    if withheld := audit.withheld:
        columns["Withheld"] = [money(withheld[client]) if client in withheld else "" for client in clients]
    if audit.payout_intervals:
        columns["Payout's interval"] = [" to ".join(map(money, audit.payout_intervals[c])) for c in clients]
    return columns


def _show_parts(valuation: Valuation, number: Callable[[float], str]) -> None:
    clients = list(valuation.contributions)
    column = (valuation.test_set and valuation.test_set["explain_by"]) or "slice"
    for file, heading, prefix in (
        ("by_site", "What each client's data did for the score on each site's own test rows", "At"),
        ("by_class", "Each contribution by the class of the test rows", "Class"),
        ("slices", f"Each contribution by {column}", f"{column}:"),
    ):
        parts = getattr(valuation, file)
        if parts and len(parts) > MOST_COLUMNS:
            out.print(printable(f"{heading}: see the report, or {file}.csv."))
        elif parts:
            out.print(printable(f"{heading}:"))
            columns = {"Client": [*clients]}
            for label, part in parts.items():
                columns[f"{prefix} {label}"] = [number(part[client]) for client in clients]
            if file == "by_site" and valuation.test_set:
                counts = [f"{valuation.test_set['rows_by_site'][site]:,}" for site in parts]
                for cells, last in zip(columns.values(), ["(test rows)", *counts], strict=True):
                    cells.append(last)
            _show_columns(columns)
    if halves := valuation.half_rows:
        out.print("What each client would have had with half of its rows:")
        contributions = [number(half["contribution"]) for half in halves.values()]
        shares = [f"{half['share']:.1%}" for half in halves.values()]
        _show_columns({"Client": list(halves), "Contribution": contributions, "Share": shares})


def _show_sureness(valuation: Valuation) -> None:
    if test_set := describe_test_set(valuation):
        out.print(printable(f"Test set: {test_set}."))
    if uncertainty := valuation.uncertainty:
        out.print(printable(" ".join(uncertainty["summary"])))
        place = {client: i for i, client in enumerate(valuation.contributions)}
        ties = uncertainty["ties"]
        pairs = [f"{a} and {b}" for a in ties for b in ties[a] if place[a] < place[b]]
        if len(pairs) > MOST_NAMES:
            out.print(f"{len(pairs):,} pairs of clients cannot be told apart. The report shows which.")
        elif pairs:
            out.print(printable(f"Cannot be told apart: {'; '.join(pairs)}."))
    elif valuation.ranks:
        out.print("A rank's range holds the places of the clients that these repeats cannot tell apart.")


def _show_work(valuation: Valuation) -> None:
    out.print(describe_game(valuation))
    if fitting := describe_fitting(valuation):
        out.print(fitting)
    where = "by the clients" if valuation.kind == "live" else f"on the {valuation.engine} engine"
    engine = f", {valuation.trained:,} trained now {where}" if valuation.engine else ""
    work = f"{valuation.evaluations:,} coalitions{engine}"
    out.print(f"{valuation.method}: {work}, in {valuation.seconds:.2f} s.")
    if traffic := valuation.traffic:
        sent, received = (
            describe_bytes(sum(costs[way] for costs in traffic["clients"].values()))
            for way in ("bytes_to_client", "bytes_from_client")
        )
        out.print(f"Traffic: {traffic['exchanges']:,} exchanges, {sent} to the clients and {received} back.")
    diagnostics = dict(valuation.diagnostics)
    if reason := diagnostics.pop("default_utility", None):
        out.print(printable(reason))
    if diagnostics:
        facts = (f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in diagnostics.items())
        out.print(f"Diagnostics: {', '.join(facts)}.")


def _show_rule(audit: Audit) -> None:
    if not (audit.pot and audit.payouts):
        return
    withheld = total(audit.withheld)
    nothing = "" if total(audit.payouts) or withheld else f" {NOTHING_GAINED}"
    out.print(f"Pot: {money(audit.pot, audit.currency)}. {audit.payout_rule}{nothing}")
    if audit.withheld:
        amounts = f"{money(withheld, audit.currency)} from {listed(list(audit.withheld), MOST_NAMES)}"
        out.print(printable(f"Withheld: {amounts}. {WITHHOLDING}"), style="yellow")
    elif audit.withhold_flagged and audit.flags is not None:
        out.print("No client was flagged, so nothing is withheld.")
