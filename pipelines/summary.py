"""A valuation and its data, as the terminal shows them."""

import logging
from decimal import Decimal

from flce.audit.payouts import NOTHING_GAINED
from flce.audit.stored import Audit
from flce.core.tasks import NEGATED
from flce.core.valuation import Valuation
from flce.data.federation import Federation
from flce.pipelines.terminal import err, out, printable, show, table
from flce.tracking.runs import Run

MOST_COLUMNS = 40
log = logging.getLogger("flce")


def show_data(federation: Federation, *, columns: bool) -> None:
    """Say what was read and, for users' own tables, how each column was."""
    test = "no test set" if federation.test is None else f"{len(federation.test):,} test rows"
    task = f"{federation.task}, {len(federation.clients)} clients, {federation.sizes.sum():,} rows, {test}"
    log.info("%s: %s.", federation.name, task)
    if columns:
        rows = [
            (column.name, column.kind, column.detail, f"{column.width:,}", f"{column.missing:,}")
            for column in federation.columns[:MOST_COLUMNS]
        ]
        show(err, table(["Column", "Read as", "", "Features", "Missing"], rows, text_columns=3))
        if len(federation.columns) > MOST_COLUMNS:
            log.info("columns.csv, among the results' files, lists all %d columns.", len(federation.columns))
        err.print()


def show_valuation(valuation: Valuation, audit: Audit) -> None:
    clients = list(valuation.contributions)
    columns = {"Client": clients}
    if "rows" in valuation.data:
        columns["Rows"] = [f"{valuation.data['rows'][client]:,}" for client in clients]
    number = number_format(max(map(abs, valuation.contributions.values()))).format
    columns["Contribution"] = [number(value) for value in valuation.contributions.values()]
    if valuation.intervals:
        columns["95% interval"] = [
            f"{number(low)} to {number(high)}" for low, high in valuation.intervals.values()
        ]
    if valuation.ranks:
        columns["Rank"] = [
            f"{best}" if best == worst else f"{best}–{worst}" for best, worst in valuation.ranks.values()
        ]
    if audit.payouts:
        columns["Payout"] = [money(audit.payouts[client]) for client in clients]
    if audit.payout_intervals:
        columns["Payout's interval"] = [" to ".join(map(money, audit.payout_intervals[c])) for c in clients]
    show(out, table(list(columns), zip(*columns.values(), strict=True)))
    out.print()
    if valuation.ranks:
        out.print("A rank's range holds the places of the clients that these repeats cannot tell apart.")
    out.print(describe_game(valuation))
    engine = (
        f", {valuation.trained:,} trained now on the {valuation.engine} engine" if valuation.engine else ""
    )
    out.print(
        f"{valuation.method}: {valuation.evaluations:,} coalitions{engine}, in {valuation.seconds:.2f} s."
    )
    if valuation.diagnostics:
        facts = (
            f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in valuation.diagnostics.items()
        )
        out.print(f"Diagnostics: {', '.join(facts)}.")
    _show_rule(audit)
    show_flags(audit)
    if audit.fingerprint:
        out.print(f"Fingerprint: {audit.fingerprint}")


def _show_rule(audit: Audit) -> None:
    if audit.pot and audit.payouts:
        paid = any(map(Decimal, audit.payouts.values()))
        out.print(f"Pot: {money(audit.pot)}. {audit.payout_rule}{'' if paid else f' {NOTHING_GAINED}'}")


def show_flags(audit: Audit) -> None:
    if audit.screening and audit.flags is None:
        out.print(printable(f"Flags: not checked. {' '.join(audit.screening.notes)}"))
    for flag in audit.screening.flags if audit.screening else ():
        out.print(printable(f"Flag on {flag.client} ({flag.kind}?): {flag.evidence}"), style="yellow")


def money(amount: str | Decimal) -> str:
    return f"{Decimal(amount):,.2f}"


def describe_game(valuation: Valuation) -> str:
    """State the conventions that contributions depend on."""
    settings, name = valuation.settings, valuation.utility
    conventions = " ".join(f"--{key} {settings[key]}" for key in ("checkpoint", "empty") if key in settings)
    label = f"{name}, negated" if name in NEGATED else name
    return (
        f"Utility ({label}): {valuation.grand_utility:.4g} with all clients, {valuation.empty_utility:.4g} "
        f"with none{conventions and f' ({conventions})'}."
    )


def number_format(largest: float) -> str:
    return "{:z,.4f}" if 0.005 <= largest < 1e9 or largest == 0 else "{:z.3e}"


def show_link(run: Run, link: str | None, label: str = "Run") -> None:
    if run.store and link:
        hint = "" if run.store.is_server else " (start `flce ui` first)"
        out.print(f"{label}{hint}: {link}")
