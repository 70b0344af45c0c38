"""The ledger as one page for a finance reader: what is open, the totals, and then every entry."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, NamedTuple

from flce.audit.accounts import ZERO, Account, Accounts, Balance, BalanceChange
from flce.audit.ledger import Entry, Period
from flce.audit.stored import NOT_EXAMINED
from flce.pipelines.outputs.formats import day
from flce.pipelines.outputs.ledger_files import AMOUNTS
from flce.pipelines.report.glossary import TERMS
from flce.pipelines.report.rendering import render, render_document

MEANINGS = {
    "Client": TERMS["Client"],
    "Earned": "A client’s part of the pots after all corrections, whether it is paid or not.",
    "Paid": "Booked for payment, less what was recovered. The ledger does not see the bank account.",
    "Still to pay": "A correction raised the amount, and the difference is not yet recorded as paid.",
    "To recover": "A correction lowered or withheld an amount that was paid. The client owes the difference.",
    "Written off": "Overpaid, and left with the client by the consortium’s decision.",
    "Withheld": TERMS["Withheld"],
    "Forfeited": "Withheld, and then decided never to be paid. It goes to no other client.",
    "Fingerprint": TERMS["Fingerprint"],
}
HEADINGS = {
    "period": "booked",
    "correction": "corrected",
    "cancellation": "cancelled",
    "settlement": "differences settled",
    "write-off": "overpayment written off",
    "release": "withheld amount released",
    "forfeit": "withheld amount forfeited",
}


class AmountRow(NamedTuple):
    name: str
    note: str
    amounts: dict[str, Decimal]
    """By the title of their column."""


class AmountTable(NamedTuple):
    currency: str
    rows: list[AmountRow]
    totals: dict[str, Decimal]
    """Of the columns that are shown: those that hold more than zeros, or else the first."""


def render_ledger(entries: Sequence[Entry], accounts: Accounts, name: str) -> str:
    latest = accounts.in_force()[-1:]
    absent = {
        key.client: f"Not in {p.period}"
        for p in latest
        for key in accounts.balances
        if key.client not in p.clients
    }
    last = entries[-1]
    body = render(
        "ledger.html",
        last=last,
        as_of=_day_of(last),
        periods=accounts.in_force(),
        differences=_differences(accounts),
        withheld=_withheld(accounts),
        by_client=_totals(accounts.totals(), absent),
        by_period=_totals(accounts.totals("period"), _period_notes(entries)),
        entries=[_entry(*pair) for pair in zip(entries, accounts.changes, strict=True)],
    )
    terms = {term: meaning for term, meaning in MEANINGS.items() if term in body or term == "Fingerprint"}
    annex = render("ledger-annex.html", name=name, last=last)
    return render_document(f"Ledger of payouts, {_day_of(last)}", body, terms, annex)


def _day_of(entry: Entry) -> str:
    try:
        return day(date.fromisoformat(entry.time[:10]))
    except ValueError:  # No check vouches for an entry's time.
        return entry.time


def _tables(rows: Iterable[tuple[str, AmountRow]]) -> list[AmountTable]:
    """Make a table for each currency, of rows that come with theirs."""
    by_currency: dict[str, list[AmountRow]] = {}
    for currency, row in rows:
        by_currency.setdefault(currency, []).append(row)
    tables = []
    for currency, own in by_currency.items():
        columns = {title: [row.amounts[title] for row in own] for title in own[0].amounts}
        shown = [title for title, column in columns.items() if any(column)] or list(columns)[:1]
        totals = {title: sum(columns[title], ZERO) for title in shown}
        tables.append(AmountTable(currency, own, totals))
    return tables


def _titled(balance: Balance, names: Iterable[str] = AMOUNTS) -> dict[str, Decimal]:
    return {AMOUNTS[name]: getattr(balance, name) for name in names}


def _totals(totals: Mapping[str, Mapping[str, Balance]], notes: Mapping[str, str]) -> list[AmountTable]:
    return _tables(
        (currency, AmountRow(name, notes.get(name, ""), _titled(own)))
        for currency, balances in totals.items()
        for name, own in balances.items()
    )


def _differences(accounts: Accounts) -> list[AmountTable]:
    return _tables(
        (key.currency, AmountRow(key.client, f"For {key.period}", _titled(own, ("to_pay", "to_recover"))))
        for key, own in accounts.differences().items()
    )


def _withheld(accounts: Accounts) -> list[AmountTable]:
    rows = []
    for key, own in accounts.balances.items():
        if own.withheld and (earning := accounts.earning(key)):
            why = f"flagged: {earning.flag}" if earning.flag else NOT_EXAMINED
            rows.append(
                (key.currency, AmountRow(key.client, f"For {key.period}, {why}", _titled(own, ["withheld"])))
            )
    return _tables(rows)


def _period_notes(entries: Sequence[Entry]) -> dict[str, str]:
    """Point from each period that was corrected or cancelled to the entry that did so last."""
    return {
        event.period: f"{HEADINGS[event.kind].capitalize()} in entry {number}"
        for number, event, *_ in entries
        if event.kind in ("correction", "cancellation")
    }


def _entry(entry: Entry, changes: Mapping[Account, BalanceChange]) -> dict[str, Any]:
    event = entry.event
    rows = [
        (key.currency, AmountRow(key.client, "", _entry_amounts(event.kind, change)))
        for key, change in changes.items()
        if change.after.earned or event.kind == "period" or change.before != change.after
    ]
    return {
        "number": entry.number,
        "day": _day_of(entry),
        "event": event,
        "heading": HEADINGS[event.kind],
        "has_result": isinstance(event, Period),
        "tables": _tables(rows),
    }


def _entry_amounts(kind: str, change: BalanceChange) -> dict[str, Decimal]:
    moved = change.moved
    if kind == "period":
        return _titled(moved)
    if kind in ("correction", "cancellation"):
        return {
            "Earned before": change.before.earned,
            "Earned now": change.after.earned,
            **{
                f"Change in {AMOUNTS[n].lower()}": getattr(moved, n)
                for n in ("withheld", "forfeited", "written_off")
            },
            "Difference": moved.difference,
        }
    if kind == "settlement":
        return {"Paid": max(ZERO, moved.paid), "Recovered": max(ZERO, -moved.paid)}
    if kind == "release":
        return {
            "Released": -moved.withheld,
            "Paid earlier": -moved.withheld - moved.paid,
            "Paid now": moved.paid,
        }
    return _titled(moved, ["forfeited" if kind == "forfeit" else "written_off"])
