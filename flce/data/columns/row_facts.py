"""What a table tells about its rows besides features and target: their groups, dates and slices."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.columns.dates import hold_dates, read_dates
from flce.data.columns.groups import find_ids, read_groups
from flce.data.columns.inference import Variable, is_numeric
from flce.data.columns.outliers import locate_row
from flce.data.columns.slices import read_any_column
from flce.data.read.cells import CellsByTable, joined, numbers_of, text_of
from flce.data.read.headers import header_key
from flce.data.read.workbooks import check_no_errors
from flce.data.settings import TableSettings

Tables = Mapping[str, pd.DataFrame]
"""Tidy tables, by what messages call them."""

log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class RowFacts:
    """Each array has an entry for every row of the tables, and then for every row of the test files."""

    groups: np.ndarray | None = None
    dates: np.ndarray | None = None
    """Numbers that grow with time, and NaN where there is none."""
    explained: Variable | None = None
    """The column that contributions are broken down by."""
    ids: Mapping[str, np.ndarray] = field(default_factory=dict)
    """If no column names the groups, those that might."""
    times: Variable | None = None
    """How long each row was followed, in a survival task."""


def read_row_facts(
    tables: Tables,
    tests: Tables,
    settings: TableSettings,
    target: Variable,
    features: Sequence[tuple[Variable, CellsByTable]],
) -> RowFacts:
    """Read the columns that `group`, `latest`, `explain_by` and `time` name."""
    everything, decimal = {**tables, **tests}, settings.decimal
    groups = dates = explained = None
    if settings.group is not None:
        groups = read_groups(list(_cells(settings.group, "--group", everything, tables).values()))
    if settings.latest is not None:
        dates = _read_times(_cells(settings.latest, "--latest", everything, tables), decimal)
        if undated := np.sum(np.isnan(dates) & ~target.missing):
            log.warning("Rows that are never tested because they have no %r: %d.", settings.latest, undated)
    if (name := settings.explain_by) is not None:
        explained = find_variable(name, [target, *(feature for feature, _ in features)])
        if explained is None:
            parts = _cells(name, "--explain-by", everything, tests or tables)
            is_client = header_key(name) == header_key(settings.client_column or "")
            explained = _read_names(name, parts) if is_client else read_any_column(name, parts, decimal)
    sizes = {where: len(table) for where, table in everything.items()}
    times = read_survival_times(settings.time, everything, target, decimal) if settings.time else None
    return RowFacts(groups, dates, explained, find_ids(features, sizes) if groups is None else {}, times)


def read_survival_times(name: str, tables: Tables, target: Variable, decimal: str | None) -> Variable:
    """Every row that has a target needs a time. Its unit does not matter, since only the order is used."""
    remedy = "Write each row's days or months until its event, or until it was last seen."
    times = joined(numbers_of(_cells(name, "--time", tables, tables), decimal), remedy)
    for row in np.flatnonzero(~((times >= 0) & (times < 1e30)) & ~target.missing)[:1]:
        where, position = locate_row(row, tables)
        raise InputError(
            f"Row {tables[where].index[position]} of {where} has no time of 0 or more in {name!r}. {remedy}"
        )
    return Variable(name, "number", times)


def find_variable(name: str, variables: Sequence[Variable]) -> Variable | None:
    """Return the column of that name, if it has been read as numbers or labels."""
    read = (variable for variable in variables if variable.kind in ("number", "category"))
    return next((variable for variable in read if header_key(variable.name) == header_key(name)), None)


def find_column(table: pd.DataFrame, name: str) -> pd.Series | None:
    """Return a tidy table's column, however its header spells the name."""
    title = name if name in table else next((t for t in table if header_key(t) == header_key(name)), None)
    return None if title is None else table[title]


def _cells(name: str, option: str, tables: Tables, needed_in: Tables) -> CellsByTable:
    """Return a column of each table. It is empty in those that lack it and need not have it."""
    parts = {}
    for where, table in tables.items():
        if (cells := find_column(table, name)) is not None:
            parts[where] = cells
        elif where in needed_in:
            raise InputError(f"{where} has no column {name!r} for {option}. {suggest(name, table)}")
        else:
            parts[where] = pd.Series("", table.index, dtype="str", name=name)
    check_no_errors(parts, "Correct them, or name them with --missing.")
    return parts


def _read_times(parts: CellsByTable, decimal: str | None) -> np.ndarray:
    """Read dates, or numbers such as years."""
    if not hold_dates(parts) and is_numeric(numbers := numbers_of(parts, decimal)):
        return joined(numbers, "Correct or empty the cell.")
    return read_dates(parts, only_order=True)


def _read_names(name: str, parts: CellsByTable) -> Variable:
    """Read clients' names, which stay text: NA and 007 are names like any other."""
    text = text_of(parts)
    codes, names = pd.factorize(text.mask(text.eq("")))
    return Variable(name, "category", codes, tuple(names))
