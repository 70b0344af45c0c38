"""CSV files that are safe to open in a spreadsheet."""

import csv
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
