"""Reading Excel and OpenDocument workbooks, and the error cells that spreadsheets leave in any table."""

import logging
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from flce.core.errors import InputError
from flce.core.text import listed
from flce.data.limits import check_table
from flce.data.read.cells import CellsByTable, spell
from flce.data.read.headers import HEADER_ROWS, check_header, find_header

UNCALCULATED = "#UNCALCULATED!"
"""Stands in a cell whose formula has no stored value."""
_ERROR = r"#[¡¿]?[A-ZÄÉÖÜ][A-ZÄÉÖÜ/0_]+[!?]|#{4,}"
"""#DIV/0!, #NAME? and their translations, or the ##### of a narrow column. #N/A simply means missing."""

ERRORS_IN_TARGET = "Correct them, or name them with --missing to leave their rows out."
ERRORS_IN_FEATURE = "Correct them, name them with --missing, or pass the column to --ignore."

log = logging.getLogger("flce")


def error_cells(cells: pd.Series) -> np.ndarray:
    """Mark the cells of a column that hold a spreadsheet's error."""
    if not isinstance(cells.dtype, pd.StringDtype) or not cells.str.startswith("#").any():
        return np.zeros(len(cells), bool)
    return cells.str.fullmatch(_ERROR).to_numpy(bool)


def check_no_errors(parts: CellsByTable, remedy: str) -> None:
    """Refuse a column, given by table, that holds spreadsheet errors."""
    for where, cells in parts.items():
        errors = cells[error_cells(cells)]
        if errors.empty:
            continue
        first = [f"{error!r} in row {row}" for row, error in errors.head(5).items()]
        places = listed(first, 5, total=len(errors))
        if errors.eq(UNCALCULATED).any():
            raise InputError(
                f"Column {cells.name!r} of {where} holds formulas with no stored value: {places}. Open the "
                "workbook in a spreadsheet program, recalculate it and save it."
            )
        raise InputError(f"Column {cells.name!r} of {where} holds spreadsheet errors: {places}. {remedy}")


def read_workbook(path: Path, expect: Sequence[str]) -> pd.DataFrame:
    """Read the one visible sheet whose header holds the expected columns."""
    with CalamineWorkbook.from_path(path) as workbook:
        tabs = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        hidden = [sheet.name for sheet in tabs if sheet.visible != SheetVisibleEnum.Visible]
        sheets = {s.name: workbook.get_sheet_by_name(s.name) for s in tabs if s.name not in hidden}
    headers = {name: find_header(_rows(path, sheet, HEADER_ROWS), expect) for name, sheet in sheets.items()}
    fitting = [name for name, ((found, _), _) in headers.items() if found == len(expect)]
    if len(fitting) > 1:
        raise InputError(
            f"{path} has several fitting sheets: {', '.join(fitting)}. Save each to its own file."
        )
    if hidden and not fitting:
        log.warning("Hidden sheets of %s are not read: %s. Unhide one to use it.", path, ", ".join(hidden))
    name = max(headers, key=lambda name: headers[name][0], default=None)
    if name is None or headers[name][0][0] < 0:
        raise InputError(f"{path} is empty. Check that it is the right file.")
    check_table(str(path), sheets[name].total_height, sheets[name].width)
    rows, header = _rows(path, sheets[name]), headers[name][1]
    check_header(str(path), rows[:HEADER_ROWS], header, expect)
    titles = rows[header]
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        _fill_in(path, rows, _unread_cells(path, name))
    elif any(title and not row[i] for row in filter(any, rows[header:]) for i, title in enumerate(titles)):
        log.warning(
            "%s has empty cells, and in its format errors such as #DIV/0! can look empty too. Save it as "
            ".xlsx to have them found.",
            path,
        )
    return pd.DataFrame(rows[header + 1 :], range(header + 2, len(rows) + 1), titles, dtype="str")


def _rows(path: Path, sheet: CalamineSheet, count: int | None = None) -> list[list[str]]:
    try:
        rows = sheet.to_python(skip_empty_area=False, nrows=count)
    except BaseException as error:
        # Calamine's panic is a BaseException, whose class cannot be imported.
        if type(error).__name__ != "PanicException" and not isinstance(error, OverflowError | ValueError):
            raise
        raise InputError(
            f"Sheet {sheet.name!r} of {path} has a cell that is formatted as a date or a time, but whose "
            "number is far outside the calendar. Spreadsheets show it as #####. Correct the cell, or format "
            "it as a number."
        ) from None
    return [[spell(cell) for cell in row] for row in rows]


def _fill_in(path: Path, rows: list[list[str]], cells: Mapping[tuple[int, int], str]) -> None:
    """Write cells into the rows, which may end before them."""
    if not cells:
        return
    height = max(len(rows), 1 + max(row for row, _ in cells))
    width = max(len(rows[0]), 1 + max(column for _, column in cells))
    check_table(str(path), height, width)
    rows.extend([] for _ in range(height - len(rows)))
    for line in rows:
        line.extend([""] * (width - len(line)))
    for (row, column), text in cells.items():
        rows[row][column] = text


def _unread_cells(path: Path, sheet: str) -> dict[tuple[int, int], str]:
    """Return an .xlsx sheet's errors and uncalculated formulas, which calamine reads as empty cells."""
    try:
        with zipfile.ZipFile(path) as archive:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = next(entry for entry in book.iterfind(".//{*}sheet") if entry.get("name") == sheet)
            link = next(value for key, value in entry.items() if key.endswith("}id"))
            target = next(item.attrib["Target"] for item in links if item.get("Id") == link)
            member = target[1:] if target.startswith("/") else f"xl/{target}"
            if not re.search(rb"""t=["']e["']|[<:]f[ >/]""", archive.read(member)):
                return {}
            with archive.open(member) as stream:
                errors, results = _scan(stream)
    except (KeyError, StopIteration, ElementTree.ParseError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot check {path} for error cells: {error!r}. Save it again.") from error
    # Programs that cannot calculate store nothing, or store 0 and ask for a calculation on loading.
    asks = any(item.get("fullCalcOnLoad") in ("1", "true") for item in book.iterfind("{*}calcPr"))
    all_stand_ins = asks and set(results.values()) <= {"0", None}
    return {cell: UNCALCULATED for cell, value in results.items() if value is None or all_stand_ins} | errors


def _scan(stream: IO[bytes]) -> tuple[dict[tuple[int, int], str], dict[tuple[int, int], str | None]]:
    """Return a sheet's errors, and the stored value of each other formula, by (row, column)."""
    errors: dict[tuple[int, int], str] = {}
    results: dict[tuple[int, int], str | None] = {}
    row = -1
    for _, element in ElementTree.iterparse(stream):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1  # Without an address, each follows the last.
        for cell in element.iterfind("{*}c"):
            column = xl_cell_to_rowcol(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
            kind, value = cell.get("t"), cell.findtext("{*}v")
            if kind == "e":
                errors[row, column] = value or UNCALCULATED
            elif cell.find("{*}f") is not None and kind != "inlineStr":
                results[row, column] = value if kind == "str" else value or None  # Text may be empty.
        element.clear()
    return errors, results
