"""The table of payments, as a CSV file and as a workbook."""

from decimal import Decimal
from pathlib import Path

import pandas as pd

from flce.audit.stored import Audit
from flce.core.valuation import Valuation

MONEY = ("payout", "payout_low", "payout_high")
TEXT = ("client", "flag", "evidence")


def payment_table(valuation: Valuation, audit: Audit) -> pd.DataFrame:
    """Return a row per client. A column that is not known is left out, and amounts are decimals."""
    clients, shares = list(valuation.contributions), audit.shares(valuation)
    table = valuation.to_frame().reset_index()
    table = table.rename(columns={"low": "contribution_low", "high": "contribution_high"})
    table["share"] = [float(shares.values[client]) for client in clients]
    if shares.intervals:
        table[["share_low", "share_high"]] = [[*map(float, shares.intervals[client])] for client in clients]
    if audit.payouts:
        table["payout"] = [Decimal(audit.payouts[client]) for client in clients]
    if intervals := audit.payout_intervals:
        table[["payout_low", "payout_high"]] = [[*map(Decimal, intervals[client])] for client in clients]
    if audit.flags is not None:
        flags = {flag.client: flag for flag in audit.flags}
        table["flag"] = [flags[client].kind if client in flags else "" for client in clients]
        table["evidence"] = [flags[client].evidence if client in flags else "" for client in clients]
    return table


def write_workbook(table: pd.DataFrame, path: Path) -> None:
    """A CSV file cannot say that 007 is text, and a workbook can."""
    from xlsxwriter import Workbook

    # Written to an open file, so that a full disk raises OSError.
    with path.open("wb") as file, Workbook(file, {"in_memory": True}) as workbook:
        sheet, bold = workbook.add_worksheet("Payouts"), workbook.add_format({"bold": True})
        for column, name in enumerate(table):
            is_text = name in TEXT
            pattern = "@" if is_text else "#,##0.00" if name in MONEY else "0.00%" * name.startswith("share")
            style = workbook.add_format({"num_format": pattern or "General"})
            write = sheet.write_string if is_text else sheet.write_number
            sheet.write_string(0, column, name, bold)
            sheet.set_column(column, column, 30 if name == "client" else 18)
            for row, cell in enumerate(table[name].tolist(), 1):
                write(row, column, cell, style)
        sheet.freeze_panes(1, 1)
