"""The slices of a test set: its rows by their value in the column that contributions are broken down by."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from flce.data.columns.dates import hold_dates, read_dates
from flce.data.columns.inference import Variable, is_numeric, read_words
from flce.data.name_order import EMPTY, OTHERS
from flce.data.read.cells import CellsByTable, joined, numbers_of

MOST_SLICES = 30
"""Beyond this many values, the rarer ones share a slice."""
MOST_POINTS = 12
"""Beyond this many different numbers or dates, they are put in ranges."""
LONGEST_NAME = 80
"""Longer labels are cut, since every row's name takes the room of the longest."""
RANGES = 5
EDGE_SHARES = np.arange(1, RANGES) / RANGES
"""The share of the rows that should lie below each edge between two ranges."""

_PERIODS = {"D": "%Y-%m-%d", "M": "%Y-%m", "Q": "%Y Q%q", "Y": "%Y"}


def read_any_column(name: str, parts: CellsByTable, decimal: str | None) -> Variable:
    """Read a column as numbers, dates or labels, even if it would not do as a feature."""
    numbers = numbers_of(parts, decimal)
    if is_numeric(numbers, labels=True):
        return Variable(name, "number", joined(numbers))
    if hold_dates(parts):
        return Variable(name, "date", read_dates(parts))
    return read_words(name, parts)


def slice_rows(column: Variable, rows: np.ndarray) -> np.ndarray:
    """Name the slice of each of these rows. The ranges and the commonest values are those of these rows."""
    values = column.values[rows]
    if column.kind == "number":
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) > MOST_POINTS:
            return name_ranges(values, round_edges(_equal_parts(values[~np.isnan(values)]), distinct[0]))
        names = np.array([*map(_spell, distinct), EMPTY])[np.searchsorted(distinct, values)]
    elif column.kind == "date":
        dates = np.unique(values[~np.isnan(values)])
        fitting = (period for period in _PERIODS if len(set(name_periods(dates, period))) <= MOST_POINTS)
        names = name_periods(values, next(fitting, "Y"))
    else:
        names = np.array([*(level[:LONGEST_NAME] for level in column.levels), EMPTY])[values]
    return pool_rare(names)


def name_ranges(values: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """Name the range that each number lies in, between rising edges."""
    spelled = [_spell(edge) for edge in edges]
    between = (f"{low} to under {high}" for low, high in pairwise(spelled))
    names = np.array([f"under {spelled[0]}", *between, f"{spelled[-1]} or more", EMPTY])
    return names[np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))]


def name_periods(seconds: np.ndarray, period: str) -> np.ndarray:
    """Name the day (D), month (M), quarter (Q) or year (Y) of each date."""
    codes, periods = pd.factorize(pd.to_datetime(seconds, unit="s").to_period(period))
    return np.array([*periods.strftime(_PERIODS[period]), EMPTY])[codes]


def pool_rare(names: np.ndarray) -> np.ndarray:
    """Keep the commonest slices and that of missing values, and join the rest."""
    distinct, counts = np.unique(names[names != EMPTY], return_counts=True)
    if len(distinct) <= MOST_SLICES:
        return names
    kept = [*distinct[np.argsort(-counts, kind="stable")[:MOST_SLICES]], EMPTY]
    return np.where(np.isin(names, kept), names, OTHERS)


def round_edges(points: np.ndarray, lowest: float) -> list[float]:
    """Return a round number at or just below each of some rising points, which all exceed `lowest`."""
    # An edge is rounded down by less than half its distance from the one before, so they stay in order.
    digits = np.ceil(-np.log10(np.diff(points, prepend=lowest) / 2)).astype(int).tolist()
    return [round(math.floor(p * 10.0**d + 1e-9) / 10.0**d, d) for p, d in zip(points, digits, strict=True)]


def _equal_parts(values: np.ndarray) -> np.ndarray:
    """Return the values that part all of them into ranges of about equal counts."""
    points = np.unique(np.quantile(values, EDGE_SHARES, method="higher"))
    if points[0] > values.min():
        return points
    # As in a column that is mostly 0. The lowest value gets a range of its own.
    return np.unique(np.quantile(values[values > values.min()], [0, 1 / 3, 2 / 3], method="higher"))


def _spell(number: float) -> str:
    return f"{number:,.12g}" if abs(number) >= 10_000 else f"{number:.7g}"
