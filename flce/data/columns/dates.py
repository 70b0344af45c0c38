"""Reading a column of dates, however they were written."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.data.columns.inference import DATE
from flce.data.read.cells import NO_NUMBER, to_text

_YEAR_LAST = r"^(?P<a>\d\d?)(?P<mark>[-/.])(?P<b>\d\d?)[-/.](?P<year>\d{4}|\d\d)(?P<time>[T ,].*)?$"
_YEAR_AND_MONTH = r"\d{4}[-/](0[1-9]|1[0-2])"
_EPOCH = pd.Timestamp(0, tz="UTC")


def hold_dates(parts: Mapping[str, pd.Series]) -> bool:
    """Tell whether most of the different cells of a column look like dates."""
    text = pd.Series(pd.concat([to_text(cells) for cells in parts.values()]).unique(), dtype="str")
    return bool(_look_like_dates(text[~text.str.lower().isin(NO_NUMBER)]).mean() > 0.5)


def read_dates(parts: Mapping[str, pd.Series]) -> np.ndarray:
    """Return one column of several tables as seconds since 1970, with NaN where a cell is empty."""
    return np.concatenate([_read_part(where, to_text(cells)) for where, cells in parts.items()])


def _read_part(where: str, cells: pd.Series) -> np.ndarray:
    codes, spellings = pd.factorize(cells)
    text = pd.Series(spellings, dtype="str")
    is_date = _look_like_dates(text)
    written = _year_first(where, str(cells.name), text).where(is_date)
    moments = pd.to_datetime(written, format="ISO8601", utc=True, errors="coerce")
    seconds = (moments - _EPOCH).dt.total_seconds().to_numpy(copy=True)
    if (others := np.isnan(seconds) & is_date).any():  # Names of months, and times with AM or PM.
        moments = pd.to_datetime(written[others], format="mixed", utc=True, errors="coerce")
        seconds[others] = (moments - _EPOCH).dt.total_seconds()
    if (stray := (np.isnan(seconds) & ~text.str.lower().isin(NO_NUMBER).to_numpy())[codes]).any():
        row = int(stray.argmax())
        raise InputError(
            f"Column {cells.name!r} of {where} holds {cells.iloc[row][:60]!r} in row {cells.index[row]}, "
            "which is not a date. Write it as 2024-01-31, or empty the cell."
        )
    return seconds[codes]


def _look_like_dates(text: pd.Series) -> np.ndarray:
    return text.str.lower().str.fullmatch(f"{DATE}|{_YEAR_AND_MONTH}").to_numpy(bool)


def _year_first(where: str, name: str, text: pd.Series) -> pd.Series:
    """Rewrite dates such as 31/01/2024 and 1/31/24 as 2024-01-31. The column shows which part is the day."""
    found = text.str.extract(_YEAR_LAST).dropna(subset="a")
    if found.empty:
        return text
    a, b, year = (found[part].astype(int) for part in ("a", "b", "year"))
    day_first, month_first = (a > 12).any(), (b > 12).any()
    if not month_first and found["mark"].eq(".").all():  # Where dates have points, the day comes first.
        day_first = True
    if day_first == month_first and (a != b).any():
        example = text[found.index[(a != b).argmax()]]
        raise InputError(
            f"Column {name!r} of {where} holds dates such as {example!r}, and the others do not settle "
            "whether the day or the month comes first. Write them as 2024-01-31."
        )
    day, month = (a, b) if day_first else (b, a)
    year = year + np.where(year >= 100, 0, np.where(year < 69, 2000, 1900))
    dates = year.astype("str") + month.map("-{:02}".format) + day.map("-{:02}".format)
    return (dates + found["time"].fillna("").str.replace(",", "")).combine_first(text)
