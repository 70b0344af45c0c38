"""A result's spreadsheets and its page's payments, compared cell by cell with what the record gives."""

import csv
import html
import math
import re
from collections.abc import Collection, Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import NamedTuple

from python_calamine import CalamineWorkbook

from flce.audit.verify.checks import differences

SheetRows = list[list[str]]
"""A table as text, with its header first."""

MONEY = ("payout", "payout_low", "payout_high", "withheld")
TEXT = (
    "client",
    "coalition",
    "flag",
    "evidence",
    "currency",
    "tied_with",
    "withheld_because",
    "class",
    "slice",
)
SPREADSHEET_ROUNDING = 1e-14
"""A spreadsheet saves 15 digits. Amounts of money have no more, so they must be exact."""


class Difference(NamedTuple):
    column: str
    message: str


def read_rows(path: Path) -> SheetRows:
    if path.suffix == ".xlsx":
        with CalamineWorkbook.from_path(path) as workbook:
            return [[*map(str, row)] for row in workbook.get_sheet_by_index(0).to_python()]
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return [row for row in csv.reader(file) if row]


def payment_rows(page: str) -> SheetRows:
    """Return the text of a page's table of payments."""
    table = page.partition('<table id="payments">')[2].partition("</table>")[0]
    table = re.sub(r' <a class="flag".*?</a>', "", table).replace("<small>", " (").replace("</small>", ")")
    rows = [
        [_text(cell) for cell in re.findall(r"(?s)<t[hd]\b.*?</t[hd]>", row)]
        for row in table.split("</tr>")[:-1]
    ]
    return [[title.lower() for title in row] for row in rows[:1]] + rows[1:]


def _text(cell: str) -> str:
    return html.unescape(re.sub(r"(?s)<svg.*?</svg>\s*|<[^>]*>", "", cell))


def cells_differ(
    name: str, stated: SheetRows, expected: SheetRows, skip: Collection[str] = ()
) -> Iterator[Difference]:
    """Columns are matched by name, so that a release can add one and still verify older results.

    So are rows, where their first cells tell them apart: sorting a sheet gives nobody another's amount.
    """
    if len(stated) != len(expected):
        yield Difference("", f"{name} has {len(stated):,} rows, but should have {len(expected):,}.")
    by_name = {row[0]: row for row in expected[1:]}
    if len(by_name) < len(expected) - 1:
        by_name = {}
    for position, row in enumerate(stated[1:], 1):
        right = by_name.pop(row[0], None) or (expected[position] if len(stated) == len(expected) else None)
        if right is None:
            continue
        cells = dict(zip(expected[0], right, strict=True))
        for column, cell in zip(stated[0], row, strict=False):
            if column and column not in skip and not _same(column, cell, cells.get(column, "")):
                place = f"{name}, row {position + 1} ({right[0]}): {column}"
                yield from (Difference(column, text) for text in differences(place, cell, cells.get(column)))


def _same(column: str, stated: str, expected: str) -> bool:
    """Allow for how a spreadsheet saves a value: 80 for 80.00, TRUE for True, and 15 digits."""
    if stated == expected or column in TEXT:
        return stated == expected
    try:
        if column in MONEY:
            return Decimal(stated) == Decimal(expected)
        return math.isclose(float(stated), float(expected), rel_tol=SPREADSHEET_ROUNDING)
    except (ValueError, InvalidOperation):
        return stated.lower() == expected.lower()
