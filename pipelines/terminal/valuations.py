"""A valuation with its payouts and flags, as the terminal shows it."""

from decimal import Decimal

from flce.audit.payouts import NOTHING_GAINED
from flce.audit.stored import Audit
from flce.core.valuation import Valuation
from flce.pipelines.outputs.formats import describe_game, money, number_format
from flce.pipelines.terminal.console import out, printable, show, table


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
