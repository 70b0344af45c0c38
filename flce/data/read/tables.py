"""The one reader of users' tables: delimited text, Parquet, workbooks, and Stata, SPSS and SAS files."""

import csv
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from python_calamine import CalamineError

from flce.core.errors import InputError, suggest
from flce.data.limits import check_table
from flce.data.read.cells import decimal_mark, spell, to_text
from flce.data.read.headers import HEADER_ROWS, check_header, find_header, header_key
from flce.data.read.workbooks import read_workbook

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
STATISTICS = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
"""By suffix, the name of pyreadstat's reader."""
SEPARATORS = ",;\t|"
_BLOCK = 1 << 20
"""Bytes of text parsed at a time, and so the longest row."""


class NoRowsError(InputError):
    """A table has a header and nothing below it."""


def read_table(path: str | Path, *, encoding: str = "utf-8", expect: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table whose header holds the columns `expect`; they come back under those spellings.

    Cells are stripped text, blank where empty; only Parquet's numbers are typed. The index is the row's
    number in the file. Titles above the header, blank rows and an unnamed index column are left out.
    """
    path = Path(path).expanduser()
    return tidy_table(read_cells(path, encoding, expect), str(path), expect)


def read_cells(path: Path, encoding: str, expect: Sequence[str]) -> pd.DataFrame:
    """Return the cells below a file's header, before they are tidied. A new format is a case here."""
    if path.is_dir():
        raise InputError(
            f"{path} is a folder. Name the files in it. For a folder of images, give --encoder without "
            "--text or --image."
        )
    if not path.is_file():
        raise InputError(f"{path} does not exist. Check the path.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        if path.suffix.lower() in WORKBOOKS:
            return read_workbook(path, expect)
        if path.suffix.lower() in STATISTICS:
            return _read_statistics(path)
        return _read_text(path, encoding, expect)
    except UnicodeError as error:
        raise _not_text(path, encoding) from error
    except (OSError, csv.Error, pa.ArrowException, CalamineError) as error:
        if "invalid UTF8" in str(error):
            raise _not_text(path, encoding) from error
        cause = str(error)[:200]
        raise InputError(f"Cannot read {path}: {cause}. Check the file, or save it again.") from error


def tidy_table(table: pd.DataFrame, where: str, expect: Sequence[str] = ()) -> pd.DataFrame:
    """Bring a table from any source to the form that `read_table` describes."""
    check_table(where, *table.shape)
    wanted = {header_key(name): name for name in expect}
    columns: dict[str, pd.Series] = {}
    seen: set[str] = set()
    for position, (title, cells) in enumerate(table.items()):
        cells = cells if cells.dtype.kind in "iuf" else to_text(cells)
        name = spell(title)
        if re.fullmatch(r"(Unnamed: [\d.]+)?", name):
            if to_text(cells).str.fullmatch(r"\d*" if name or position == 0 else "").all():
                continue
            name = f"column {position + 1}"
        key = header_key(name)
        if key in seen:
            raise InputError(f"{where} has two columns named {name!r}. Rename or remove one.")
        seen.add(key)
        columns[wanted.get(key, name)] = cells
    for name in expect:
        if name not in columns:
            raise InputError(f"{where} has no column {name!r}. {suggest(name, columns)}")
    tidy = pd.DataFrame({name: cells.array for name, cells in columns.items()}, table.index, copy=False)
    tidy = tidy[~_filler_rows(tidy)]
    if tidy.empty:
        raise NoRowsError(f"{where} has no rows of data. Check that it is the right table.")
    if decimal := decimal_mark(tidy) or table.attrs.get("decimal"):
        tidy.attrs["decimal"] = decimal
    return tidy


def _filler_rows(table: pd.DataFrame) -> np.ndarray:
    """Mark blank rows, and repeats of the header, which joining files leaves behind."""
    blank = header = np.ones(len(table), bool)
    for name, cells in table.items():
        text = cells.dtype.kind not in "iuf"
        blank = blank & (cells.eq("") if text else cells.isna()).to_numpy(bool)
        header = header & (text and cells.str.lower().eq(str(name).lower()).to_numpy(bool))
        if not (blank.any() or header.any()):
            break
    return blank | header


def _read_text(path: Path, encoding: str, expect: Sequence[str]) -> pd.DataFrame:
    try:
        with io.TextIOWrapper(pa.input_stream(path), encoding=encoding, newline="") as stream:
            head = stream.read(_BLOCK).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
    if "\0" in head:
        raise _not_text(path, encoding)
    lines = list(itertools.islice(io.StringIO(head, newline=""), HEADER_ROWS))
    headers = {separator: find_header(_split(lines, separator), expect) for separator in SEPARATORS}
    separator = max(headers, key=lambda separator: headers[separator][0])
    (found, _), header = headers[separator]
    if found < 0:
        raise InputError(f"{path} is empty. Check that it is the right file.")
    check_header(str(path), _split(lines, separator), header, expect)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    names = next(itertools.islice(reader, header, None))
    check_table(str(path), 0, len(names))
    if found < len(expect):
        return pd.DataFrame([names], columns=names)  # Enough for the message about the missing column.
    if len(lines) == reader.line_num < HEADER_ROWS:
        return pd.DataFrame(columns=names)
    table = _read_body(path, encoding, separator, len(names), reader.line_num)
    if f'{separator} "' in head:  # Arrow takes a quote that follows a space for part of the cell.
        table = table.apply(lambda cells: cells.str.replace(r'^ +"(.*)" *$', r"\1", regex=True))
    table.columns = pd.Index(names)
    if separator == ";":
        table.attrs["decimal"] = "either"  # Where semicolons are usual, 1.234 may well be a thousand.
    return table


def _split(lines: Sequence[str], separator: str) -> list[list[str]]:
    try:
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # Under the wrong separator a wide row is one cell, and too long for the csv module.
        return [[line] for line in lines]


def _read_body(path: Path, encoding: str, separator: str, width: int, skip: int) -> pd.DataFrame:
    """Stream the rows below the header as text, stopping as soon as the table is past the limit."""
    blank: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(f" \t\x1a{separator}"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    names = [str(position) for position in range(width)]
    batches, rows = [], 0
    try:
        with pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK, skip_rows=skip, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        ) as reader:
            for batch in reader:
                rows += batch.num_rows
                check_table(str(path), rows, width)
                batches.append(batch)
            body = pa.Table.from_batches(batches, reader.schema)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        if "\n" in ragged[0].text and ragged[0].text.count('"') % 2:
            raise _open_quote(path, ragged[0].number) from None
        raise InputError(
            f"Row {ragged[0].number} of {path} has {ragged[0].actual_columns} cells, but the header has "
            f"{width}: {ragged[0].text[:60]!r}. Correct or remove the row, and put quotes around any cell "
            f"that holds {separator!r}."
        ) from None
    # A wide table arrives a few rows at a time, and each piece would slow every step on every column.
    table = (body.combine_chunks() if rows < 1000 * len(batches) else body).to_pandas()
    table.index = pd.RangeIndex(skip + 1, skip + 1 + rows + len(blank)).difference(blank)
    # A quote left open in the last column swallows all the rows below it, and Arrow does not object.
    if rows and any(line.count(separator) == width - 1 for line in table.iat[-1, -1].splitlines()[1:]):
        raise _open_quote(path, table.index[-1])
    return table


def _open_quote(path: Path, row: int) -> InputError:
    return InputError(f"A quote in row {row} of {path} is never closed. Close or remove it.")


def _read_parquet(path: Path) -> pd.DataFrame:
    with pyarrow.parquet.ParquetFile(path) as file:
        check_table(str(path), file.metadata.num_rows, file.metadata.num_columns)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        # Without these types, one null turns a column into floats, in which long IDs merge.
        exact = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
        table = file.read(names).to_pandas(ignore_metadata=True, types_mapper=exact.get)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def _read_statistics(path: Path) -> pd.DataFrame:
    """Values that the file calls missing are empty. A column gets its labels if every value has one."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{STATISTICS[path.suffix.lower()]}")
    try:
        _, about = read(path, metadataonly=True)
        check_table(str(path), about.number_rows or 0, about.number_columns)
        table, about = read(path)
    except pyreadstat.ReadstatError as error:
        raise OSError(error) from error
    for name, labels in about.variable_value_labels.items():
        if table[name].dropna().isin(labels).all():
            table[name] = table[name].map(labels)
    return pd.DataFrame(table).set_axis(pd.RangeIndex(1, len(table) + 1))


def _not_text(path: Path, encoding: str) -> InputError:
    return InputError(
        f"{path} is not {encoding} text. Name its encoding with --encoding (Excel on Windows writes cp1252 "
        "or utf-16), or save it as CSV UTF-8, .xlsx or .parquet."
    )
