"""A ledger, as the terminal and --json show it."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from flce.audit.accounts import Accounts, Balance, movements
from flce.audit.ledger import Entry, Period
from flce.core.text import listed, printable
from flce.pipelines.outputs.formats import counted, in_currency, money
from flce.pipelines.outputs.ledger_files import totals_table
from flce.pipelines.report.notices import MOST_NAMES
from flce.pipelines.terminal.console import out, show_table

TITLES = ("Paid", "Withheld", "Forfeited")


def ledger_summary(entries: Sequence[Entry], accounts: Accounts) -> dict[str, Any]:
    return {
        "entries": [
            {"number": entry.number, "time": entry.time, **entry.event.model_dump(mode="json")}
            | {"previous": entry.previous, "fingerprint": entry.fingerprint}
            for entry in entries
        ],
        "totals": [
            row | {"currency": row["currency"] or None} for row in totals_table(accounts).to_dict("records")
        ],
        "fingerprint": entries[-1].fingerprint,
    }


def show_ledger(entries: Sequence[Entry], accounts: Accounts) -> None:
    for name, period in accounts.periods.items():
        if period.fit_to_pay is False:
            warning = f"WARNING: {name} is not fit to pay by. It was booked for this reason: {period.reason}"
            out.print(printable(warning), style="bold red")
    rows = []
    for number, event, time, *_ in entries:
        if isinstance(event, Period):
            what = counted(len(event.clients), "client")
        else:
            what = f"{event.kind}: {event.client}"
        moved = astuple(sum(movements(event).values(), Balance()))
        amounts = (money(amount) if amount else "" for amount in moved)
        rows.append([str(number), time[:10], event.period, what, accounts.currency(event.period), *amounts])
    show_table(["", "Added", "Period", "Entry", "", *TITLES], rows, text_columns=5)
    for currency, balances in accounts.totals().items():
        named = [*balances.items(), ("Total", sum(balances.values(), Balance()))]
        titles = [printable(in_currency(title, currency)) for title in TITLES]
        out.print()
        show_table(["Client", *titles], ([name, *map(money, astuple(own))] for name, own in named))
    for name, period in accounts.periods.items():
        balances = accounts.balances[name]
        if held := [c for c, own in period.clients.items() if own.unexamined and balances[c].withheld]:
            names = listed(held, MOST_NAMES)
            out.print(printable(f"\nWithheld for {name} since they were not examined: {names}."))
    out.print(f"\nFingerprint, to keep apart from the ledger: {entries[-1].fingerprint}")
