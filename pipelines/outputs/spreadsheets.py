"""CSV files and workbooks that are safe to open in a spreadsheet."""

import csv
from collections.abc import Mapping
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import Any

import pandas as pd


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write text quoted, and after an apostrophe where a spreadsheet would run it as a formula."""
    text = frame.select_dtypes(exclude=["number", "bool"]).columns
    safe = frame.assign(**{name: frame[name].map(as_text) for name in text}).rename(columns=as_text)
    # Without the byte-order mark, Excel reads accents in the wrong encoding.
    safe.to_csv(path, index=False, encoding="utf-8-sig", quoting=csv.QUOTE_NONNUMERIC)


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_workbook(sheets: Mapping[str, pd.DataFrame], path: Path, opens_on: str | None = None) -> None:
    """A CSV file cannot say that 007 is text, and a workbook can. Decimals are amounts of money."""
    from xlsxwriter import Workbook

    # XlsxWriter would turn the OSError of a full disk into an error of its own.
    with Workbook(content := BytesIO(), {"in_memory": True}) as workbook:
        bold, text = workbook.add_format({"bold": True}), workbook.add_format({"num_format": "@"})
        amount, share = (workbook.add_format({"num_format": pattern}) for pattern in ("#,##0.00", "0.00%"))
        for title, table in sheets.items():
            sheet = workbook.add_worksheet(title)
            for column, name in enumerate(table):
                sheet.write_string(0, column, name, bold)
                sheet.set_column(column, column, 30 if name == "client" else max(18, len(name) + 2))
                for row, cell in enumerate(table[name].tolist(), 1):
                    if isinstance(cell, str):  # Excel shows a long cell of the format Text as ####.
                        sheet.write_string(row, column, cell, text if len(cell) <= 255 else None)
                    elif isinstance(cell, bool):
                        sheet.write_boolean(row, column, cell)
                    elif isinstance(cell, Decimal):
                        sheet.write_number(row, column, cell, amount)
                    elif pd.notna(cell):
                        sheet.write_number(row, column, cell, share if name.startswith("share") else None)
            sheet.freeze_panes(1, 1)
            if title == opens_on:
                sheet.activate()
    path.write_bytes(content.getvalue())
