"""A ledger as tables, and the files of its export."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from decimal import Decimal
from functools import partial
from pathlib import Path

import pandas as pd

from flce.audit.accounts import Accounts, Balance
from flce.audit.ledger import Entry, Period
from flce.core.errors import InputError
from flce.core.files import naming
from flce.core.folders import replacing_files
from flce.pipelines.outputs.ledger_chart import draw_ledger
from flce.pipelines.outputs.spreadsheets import write_csv, write_workbook

AMOUNTS = {
    "earned": "Earned",
    "paid": "Paid",
    "to_pay": "Still to pay",
    "to_recover": "To recover",
    "written_off": "Written off",
    "withheld": "Withheld",
    "forfeited": "Forfeited",
}
"""The figures of a balance with their titles, in the order in which people read them."""


def _amounts(balance: Balance) -> dict[str, Decimal]:
    return {**asdict(balance), "earned": balance.earned}


def totals_table(accounts: Accounts) -> pd.DataFrame:
    """Return a row for each currency and client."""
    return pd.DataFrame(
        {"client": client, "currency": currency, **_amounts(balance)}
        for currency, balances in accounts.totals().items()
        for client, balance in balances.items()
    )


def differences_table(accounts: Accounts) -> pd.DataFrame:
    """Return a row for each client and period with something still to pay or to recover."""
    rows = [
        (key.client, key.period, key.currency, own.to_pay, own.to_recover)
        for key, own in accounts.differences().items()
    ]
    return pd.DataFrame(rows, columns=["client", "period", "currency", "to_pay", "to_recover"])


def periods_table(accounts: Accounts) -> pd.DataFrame:
    """Return a row for each period and client, with its amount as it stands now."""
    rows = []
    for name, period in accounts.periods.items():
        for key, balance in accounts.of_period(name).items():
            own = accounts.earning(key)
            rows.append(
                {"period": name, "client": key.client, "currency": key.currency}
                | {"fit_to_pay": period.fit_to_pay, **_amounts(balance)}
                | {"share": own and own.share, "contribution": own and own.contribution}
                | {"utility": period.utility, "rows": own and own.rows}
                | {"flag": (own and own.flag) or "", "unexamined": bool(own and own.unexamined)}
            )
    return pd.DataFrame(rows)


def entries_table(entries: Sequence[Entry], accounts: Accounts) -> pd.DataFrame:
    """Return a row for each entry and client, with what the entry changed. The rows add up to the totals."""
    rows, results = [], {}
    for (number, event, time, _, fingerprint, _), changes in zip(entries, accounts.changes, strict=True):
        if isinstance(event, Period):
            results[event.period] = event.result
        rows += [
            {"entry": number, "time": time, "kind": event.kind, "period": event.period, "client": key.client}
            | {"currency": key.currency, **_amounts(change.moved)}
            | {"reason": event.reason or "", "result": results[event.period], "fingerprint": fingerprint}
            for key, change in changes.items()
        ]
    return pd.DataFrame(rows)


def write_ledger_files(
    entries: Sequence[Entry], accounts: Accounts, page: str, folder: Path, ledger: Path
) -> list[str]:
    """Write the page, the workbook, a CSV file of each sheet and the chart, and return their names."""
    sheets = {
        "Totals": totals_table(accounts),
        "Periods": periods_table(accounts),
        "Entries": entries_table(entries, accounts),
        "Differences": differences_table(accounts),
    }
    writers: dict[str, Callable[[Path], object]] = {
        **{f"ledger-{title.lower()}.csv": partial(write_csv, table) for title, table in sheets.items()},
        "ledger.html": lambda path: path.write_text(page, encoding="utf-8", newline="\n"),
        "ledger.xlsx": partial(write_workbook, sheets),
        "ledger.png": draw_ledger(accounts).savefig,
    }
    with replacing_files(folder) as (new, _):
        for name, write in writers.items():
            if (folder / name).resolve() == ledger.resolve():
                raise InputError(f"The export would overwrite the ledger {ledger}. Choose another --output.")
            with naming(folder / name):
                write(new / name)
    return sorted(writers)
