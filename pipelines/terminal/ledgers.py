"""A ledger, as the terminal and --json show it."""

import shlex
from collections.abc import Sequence
from typing import Any

import pandas as pd

from flce.audit.accounts import Accounts, Balance, added_up
from flce.audit.ledger import Decision, Entry, Period, Settlement
from flce.core.text import listed, printable
from flce.pipelines.outputs.formats import counted, in_currency, money
from flce.pipelines.outputs.ledger_files import AMOUNTS, differences_table, totals_table
from flce.pipelines.report.notices import MOST_NAMES
from flce.pipelines.terminal.console import out, show_table


def ledger_summary(entries: Sequence[Entry], accounts: Accounts) -> dict[str, Any]:
    return {
        "entries": [
            {"number": entry.number, "time": entry.time, **entry.event.model_dump(mode="json")}
            | {"previous": entry.previous, "fingerprint": entry.fingerprint}
            for entry in entries
        ],
        "totals": _records(totals_table(accounts)),
        "differences": _records(differences_table(accounts)),
        "fingerprint": entries[-1].fingerprint,
    }


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return [row | {"currency": row["currency"] or None} for row in table.to_dict("records")]


def show_ledger(entries: Sequence[Entry], accounts: Accounts) -> None:
    for period in accounts.in_force():
        if period.fit_to_pay is False:
            warning = f"{period.period} is not fit to pay by. It was booked for this reason: {period.reason}"
            out.print(printable(f"WARNING: {warning}"), style="bold red")
    _show_entries(entries, accounts)
    for currency, balances in accounts.totals().items():
        named = [*balances.items(), ("Total", total := sum(balances.values(), Balance()))]
        shown = [name for name in AMOUNTS if name in ("earned", "paid") or getattr(total, name)]
        out.print()
        show_table(
            [printable(in_currency("Client", currency)), *(AMOUNTS[name] for name in shown)],
            ([client, *(money(getattr(own, name)) for name in shown)] for client, own in named),
        )
    for period in accounts.in_force():
        held = (key for key, own in accounts.of_period(period.period).items() if own.withheld)
        if names := listed([key.client for key in held if period.clients[key.client].unexamined], MOST_NAMES):
            out.print(
                "\n" + printable(f"Withheld for {period.period} since they were not examined: {names}.")
            )
    _show_differences(accounts)
    out.print(f"\nFingerprint, to keep apart from the ledger: {entries[-1].fingerprint}")


def _show_entries(entries: Sequence[Entry], accounts: Accounts) -> None:
    rows = []
    for (number, event, time, *_), changes in zip(entries, accounts.changes, strict=True):
        what: str = event.kind
        if isinstance(event, Period) and event.kind == "period":
            what = counted(len(event.clients), "client")
        elif isinstance(event, Decision):
            what = f"{event.kind}: {event.client}"
        moved = added_up((key, change.moved) for key, change in changes.items())
        for currency, by_client in moved.items():
            total = sum(by_client.values(), Balance())
            amount = total.paid + total.written_off if isinstance(event, Settlement) else total.earned
            shown = money(event.amount if isinstance(event, Decision) else amount)
            rows.append([str(number), time[:10], event.period, what, currency, shown])
    show_table(["", "Added", "Period", "Entry", "", "Amount"], rows, text_columns=5)


def _show_differences(accounts: Accounts) -> None:
    if not (differences := accounts.differences()):
        return
    rows = [
        [key.client, key.period, key.currency, *(money(a) if a else "" for a in (own.to_pay, own.to_recover))]
        for key, own in differences.items()
    ]
    out.print("\nCorrections leave these differences. Pay only these, and not the corrected amounts:")
    show_table(["Client", "Period", "", AMOUNTS["to_pay"], AMOUNTS["to_recover"]], rows, text_columns=3)
    for period in dict.fromkeys(key.period for key in differences):
        out.print(printable(f"Once that is done: flce ledger settle --period {shlex.quote(period)}"))
