"""Reading a column of dates. In each file, the whole column is written in one format."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.data.columns.inference import DATE
from flce.data.read.cells import NO_NUMBER, CellsByTable, text_of, to_text

FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"),
    *("%Y %m", "%m %Y", "%d %b %Y", "%d %b %y", "%b %d %Y"),
)
"""A space stands for any separator. A time of day may follow."""

_YEAR = r"(?:19|20)\d\d"
_NO_SEPARATORS = rf"([0-3]?\d)([0-3]\d)({_YEAR})"
_MONTH_AS_NUMBER = r"(0?[1-9]|1[0-2])\.(?:19|20)\d"
"""As a number, 12.2020 has lost its last digit."""
_MONTHS = rf"\d{{4}}[-/](0[1-9]|1[0-2])|(0?[1-9]|1[0-2])[-/.]{_YEAR}|{_MONTH_AS_NUMBER}"
_DAY_AND_TIME = r"(?s)^(?P<day>.*?)(?:(?:(?<=\d)T|[ ,]+(?=\d\d?:))(?P<time>.*))?$"
_EPOCH = pd.Timestamp(0, tz="UTC")


def hold_dates(parts: CellsByTable) -> bool:
    """Tell whether most of the different cells of a column look like dates."""
    text = pd.Series(text_of(parts).unique(), dtype="str").str.lower()
    return bool(text[~text.isin(NO_NUMBER)].str.fullmatch(f"{DATE}|{_MONTHS}|{_NO_SEPARATORS}").mean() > 0.5)


def read_dates(parts: CellsByTable, *, only_order: bool = False) -> np.ndarray:
    """Return one column of several tables as seconds since 1970, with NaN where a cell is empty.

    Two formats that fit must give the same dates or, with `only_order`, put the rows in the same order.
    """
    readings = {where: _read_in_each_format(where, to_text(cells)) for where, cells in parts.items()}
    chosen = {where: first for where, (first, *_) in readings.items()}

    def outcome(dates: Mapping[str, np.ndarray]) -> np.ndarray:
        seconds = np.concatenate(list(dates.values()))
        return np.unique(seconds, return_inverse=True)[1] if only_order else seconds

    for where, (first, *others) in readings.items():
        for other in others:
            if not np.array_equal(outcome(chosen), outcome(chosen | {where: other}), equal_nan=True):
                row, cells = int((np.abs(first - other) > 0).argmax()), parts[where]
                one, another = (pd.Timestamp(each[row], unit="s").date() for each in (first, other))
                raise InputError(
                    f"Column {cells.name!r} of {where} holds dates such as {to_text(cells).iloc[row]!r}, and "
                    f"the others do not settle whether that is {one} or {another}. Write them as 2024-01-31."
                )
    return np.concatenate(list(chosen.values()))


def _read_in_each_format(where: str, cells: pd.Series) -> list[np.ndarray]:
    """Return the seconds of every cell, under each format that fits them all."""
    codes, spellings = pd.factorize(cells)
    text = pd.Series(spellings, dtype="str")
    is_filled = ~text.str.lower().isin(NO_NUMBER).to_numpy()
    written = text.str.extract(_DAY_AND_TIME)
    day_codes, days = pd.factorize(written["day"])
    days, times = _spaced(pd.Series(days, dtype="str")), _time_of_day(written["time"])
    readings = {form: _seconds(days, form)[day_codes] + times for form in FORMATS}
    strays = {form: np.isnan(seconds) & is_filled for form, seconds in readings.items()}
    if not (fitting := [form for form in FORMATS if not strays[form].any()]):
        row = int(min(strays.values(), key=np.sum)[codes].argmax())
        raise InputError(
            f"Column {cells.name!r} of {where} holds {cells.iloc[row][:60]!r} in row {cells.index[row]}, "
            "which is not a date in the column's format. Write all dates as 2024-01-31, or empty the cell."
        )
    if written["day"][is_filled].str.contains(".", regex=False).all():  # With points, the month is not first.
        fitting = [form for form in fitting if not form.startswith("%m %d")] or fitting
    return [readings[form][codes] for form in fitting]


def _spaced(days: pd.Series) -> pd.Series:
    """Put one space between the parts of each date, and cut the name of its month to three letters."""
    days = days.mask(days.str.fullmatch(_MONTH_AS_NUMBER), days + "0")
    days = days.str.replace(f"^{_NO_SEPARATORS}$", r"\1 \2 \3", regex=True)
    days = days.str.replace("([A-Za-z]{3})[A-Za-z]+", r"\1", regex=True)
    return days.str.replace("[-/., ]+", " ", regex=True)


def _time_of_day(times: pd.Series) -> np.ndarray:
    """Return seconds since midnight in UTC: 0 where there is no time, and NaN where it cannot be read."""
    codes, distinct = pd.factorize(times.fillna("00:00"))
    moments = "1970-01-01 " + pd.Series(distinct, dtype="str")
    seconds = _seconds(moments, "ISO8601")
    if (others := np.isnan(seconds)).any():  # Times with AM or PM need the slower parser.
        seconds[others] = _seconds(moments[others], "mixed")
    return seconds[codes]


def _seconds(text: pd.Series, form: str) -> np.ndarray:
    moments = pd.to_datetime(text, format=form, utc=True, errors="coerce")
    return (moments - _EPOCH).dt.total_seconds().to_numpy(copy=True)
