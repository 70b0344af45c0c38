"""What a cell means: a number, a label or nothing, however it was spelled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from flce.core.errors import InputError
from flce.data.name_order import label_key

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n", "(blank)", "missing"}
    | {"?", ".", "-", "--", "–", "—"}
)
NO_NUMBER = MISSING | {"none", "nil", "unknown"}
"""Among labels these three are levels like any other; among numbers they can only mean missing."""
LARGEST_EXACT = 2**53
"""From here on, a float cannot tell neighbouring whole numbers apart."""

CellsByTable = Mapping[str, pd.Series]
"""One column's cells in each table, by the table's name in messages."""

_NO_NUMBER = pa.array([form for word in NO_NUMBER for form in (word, word.upper(), word.title())])
_MAY_BE_NUMBER = re.compile(r"(?=.*\d)[^a-df-zA-DF-Z]*", re.DOTALL)
"""It has a digit, and no letter but an exponent's."""
_POINT = r"[+-]?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|(\d+\.?\d*|\.\d+)(e[+-]?\d+)?)"
_COMMA = r"[+-]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|(\d+,?\d*|,\d+)(e[+-]?\d+)?)"


def spell(value: object) -> str:
    """Write a typed cell as a CSV file would hold it, so that 1, 1.0 and "1" are one label."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    return str(value).strip()


def to_text(cells: pd.Series) -> pd.Series:
    """Return any column as stripped text, blank where it is empty."""
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.fillna("").str.strip()
    text = cells.astype(object).map(spell, na_action="ignore")
    return text.astype("str").fillna("")


def text_of(parts: CellsByTable) -> pd.Series:
    return pd.concat([to_text(cells) for cells in parts.values()])


@dataclass(frozen=True, eq=False)
class Numbers:
    """An attempt to read a column as numbers."""

    cells: pd.Series
    values: np.ndarray
    """NaN where a cell is missing or stray."""
    stray: np.ndarray
    """True where a cell is neither missing nor a finite number."""
    ambiguous: np.ndarray
    """True where a cell, such as 1,234, is two different numbers and nothing tells which."""

    def check(self, where: str, remedy: str = "Correct it.") -> np.ndarray:
        """Return the values, or raise an error about the first cell that has none."""
        either = "which may have a decimal or a thousands mark. Say which the file uses with --decimal."
        for bad, problem in (self.stray, f"which is not a finite number. {remedy}"), (self.ambiguous, either):
            if bad.any():
                row = int(bad.argmax())
                cell = str(self.cells.iloc[row])
                if bad is self.stray and re.fullmatch(r"[+-]?[\d.,]+ ?%", cell):
                    problem = "among numbers without %, whose scale is unknown. Write them all alike."
                raise InputError(
                    f"Column {self.cells.name!r} of {where} holds {cell[:60]!r} "
                    f"in row {self.cells.index[row]}, {problem}"
                )
        return self.values


def numbers_of(parts: CellsByTable, decimal: str | None) -> dict[str, Numbers]:
    return {where: read_numbers(cells, decimal) for where, cells in parts.items()}


def joined(numbers: Mapping[str, Numbers], remedy: str = "") -> np.ndarray:
    """Return the values of all tables, or raise an error about the first cell that has none."""
    return np.concatenate([part.check(where, remedy) for where, part in numbers.items()])


def to_numbers(cells: pd.Series, *, where: str, decimal: str | None = None) -> np.ndarray:
    """Return a column as float64, NaN where it is missing, or raise an error that names the stray cell."""
    return read_numbers(cells, decimal).check(where)


def read_numbers(cells: pd.Series, decimal: str | None = None) -> Numbers:
    """Read a column as numbers, with either decimal mark, thousands marks, currency and percent signs.

    A cell such as 1,234 follows the other cells of its column, then `decimal`, then the rest of its file.
    """
    decimal = decimal or cells.attrs.get("decimal")
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
    else:
        if not isinstance(cells.dtype, pd.StringDtype):
            cells = to_text(cells)
        plain = _plain_numbers(cells, decimal)
        if plain is None:
            codes, spellings = pd.factorize(to_text(cells))
            return Numbers(cells, *(part[codes] for part in _spelled_numbers(pd.Series(spellings), decimal)))
        values = plain
    infinite = np.isinf(values)
    return Numbers(cells, np.where(infinite, np.nan, values), infinite, np.zeros(len(values), bool))


def without_codes(cells: pd.Series, codes: Sequence[str], decimal: str | None) -> pd.Series:
    """Empty the cells that hold one of the codes, as a label in any case or as a number in any spelling."""
    numbers = np.concatenate([read_numbers(pd.Series([code], dtype="str")).values for code in codes])
    numbers = numbers[~np.isnan(numbers)]
    if cells.dtype.kind in "iuf":
        if cells.dtype.kind == "f":  # -99.9 is another number in float32.
            numbers = pd.Series(numbers).astype(cells.dtype).to_numpy(np.float64)
        else:
            cells = cells.convert_dtypes()  # These integers can be missing without becoming floats.
        return cells.mask(np.isin(read_numbers(cells).values, numbers))
    text = to_text(cells)
    positions, spellings = pd.factorize(text)
    words = {label_key(code) for code in codes}
    is_code = np.isin(read_numbers(pd.Series(spellings), decimal).values, numbers)
    is_code |= np.array([label_key(spelling) in words for spelling in spellings.tolist()], bool)
    return text.mask(is_code[positions], "")


def decimal_mark(table: pd.DataFrame) -> str | None:
    """Return the one decimal mark that a table's first rows show beyond doubt, if there is one."""
    text = map(str, pd.unique(table.head(200).select_dtypes("str").to_numpy().ravel()))
    marked = [cell for cell in text if ("." in cell or "," in cell) and _MAY_BE_NUMBER.fullmatch(cell)]
    return _mark(*_fits(_tidy(pd.Series(marked, dtype="str")))) if marked else None


def _plain_numbers(cells: pd.Series, decimal: str | None) -> np.ndarray | None:
    """The usual case, at the speed of Arrow's parser. A failed cast is slow, so try a few cells first."""
    text = pa.array(cells)
    if decimal not in (None, ".") and pc.any(pc.match_substring(text, ".")).as_py():
        return None
    if decimal == ",":
        text = pc.replace_substring(text, ",", ".")
    try:
        for part in (text[:100], text) if len(text) > 1_000 else (text,):
            values = pc.cast(
                pc.if_else(pc.is_in(part, _NO_NUMBER), pa.scalar(None, part.type), part), pa.float64()
            )
    except pa.ArrowInvalid:
        return None
    return values.to_numpy(zero_copy_only=False)


def _spelled_numbers(text: pd.Series, decimal: str | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the values of distinct spellings, and which of them are stray and which ambiguous."""
    missing = np.array([cell.lower() in NO_NUMBER for cell in text.tolist()], bool)
    # The rest is slow, and a column of words has no need of it.
    if not any(map(_MAY_BE_NUMBER.fullmatch, text.tolist())):
        return np.full(len(text), np.nan), ~missing, np.zeros(len(text), bool)
    percent = text.str.endswith("%").to_numpy()
    text = _tidy(text)
    point, comma = _fits(text)
    decimal = _mark(point, comma) or decimal
    has_comma, has_point = (text.str.contains(mark, regex=False).to_numpy() for mark in ",.")
    doubtful = {".": False, ",": False, "either": has_comma | has_point, None: has_comma}[decimal]
    as_comma = comma & (~point | (decimal == ","))
    values = np.full(len(text), np.nan)
    for chosen, thousands in (as_comma, "."), (point & ~as_comma, ","):
        digits = text[chosen].str.replace(thousands, "", regex=False).str.replace(",", ".", regex=False)
        values[chosen] = pc.cast(pa.array(digits), pa.float64())
    # Beside bare numbers, 12% might be 12 or 0.12.
    values[percent] /= np.nan if np.nan_to_num(values[~percent]).any() else 100
    values[np.isinf(values)] = np.nan
    return values, np.isnan(values) & ~missing, point & comma & doubtful


def _tidy(text: pd.Series) -> pd.Series:
    """Remove what spreadsheets add to a number, short of the marks that can be read in two ways."""
    text = text.str.lower()
    dressed = text.str.contains(r"[^0-9.,e+-]")
    if dressed.any():
        text[dressed] = (
            text[dressed]
            .str.replace("[\u00a0\u202f\u2009]", " ", regex=True)
            .str.replace("−", "-", regex=False)
            .str.replace(r" ?[$€£¥%] ?|^'", "", regex=True)
            .str.replace(r"^\((.+)\)$", r"-\1", regex=True)
            .str.replace(r"[ '’](\d{3})\b", r"\1", regex=True)
        )
    return text


def _fits(text: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    return text.str.fullmatch(_POINT).to_numpy(bool), text.str.fullmatch(_COMMA).to_numpy(bool)


def _mark(point: np.ndarray, comma: np.ndarray) -> str | None:
    shown = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    return shown[0] if len(shown) == 1 else None
