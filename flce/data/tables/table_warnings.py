"""Warnings about users' tables: what was left out, and what looks like a mistake but may be meant."""

import logging
import re

import numpy as np
import pandas as pd

from flce.core.text import listed
from flce.data.columns.inference import ASKED, Variable, find_labels
from flce.data.columns.outliers import check_outliers, locate_row
from flce.data.columns.row_facts import Tables
from flce.data.columns.task_guess import warn_of_guessed_task
from flce.data.encode.fit import Table
from flce.data.encode.saved import AFRESH
from flce.data.encoding import Encoding, LabelEncoding
from flce.data.read.cells import read_numbers
from flce.data.read.headers import header_key
from flce.data.settings import TableSettings

_MAYBE_ID = re.compile(r"^id(?!le|ea|en)|(?<![aou])(?<!lip|val|hum|sol)(?<!ac)id$", re.IGNORECASE)
"""A name that starts or ends with "id", apart from common words such as idle, paid, fluid and lipid."""

log = logging.getLogger("flce")


def warn_about_table(table: Table, settings: TableSettings, tables: Tables, tests: Tables) -> None:
    """Log the warnings about a table that was parsed from these `tables` and `tests`."""
    target, clients = table.target, table.clients or {}
    for feature in table.features:
        if feature.kind == "ignored" and feature.reason != ASKED:
            log.warning("Column %r is left out: %s.", feature.name, feature.reason)
        elif _may_be_id(feature) and header_key(feature.name) not in map(header_key, settings.numeric):
            log.warning(
                "Column %r is used as a feature, but may be an ID. If it is, pass it to --ignore.",
                feature.name,
            )
    if unlabelled := target.missing.sum():
        log.warning("Rows left out because they have no %r: %d.", target.name, unlabelled)
    if target.levels and (counts := np.bincount(target.values[~target.missing])).min() == 1:
        log.warning("Only one row has the class %r. Is it mistyped?", target.levels[counts.argmin()])
    lone = [name for name, rows in clients.items() if len(rows) == 1]
    if 0 < len(lone) <= len(clients) / 2:
        log.warning("Only one row has the client %r. Is it mistyped?", lone[0])
    _warn_of_numbers(table, settings, {**tables, **tests})
    if table.earlier is not None:
        _warn_of_new_values(table, table.earlier)
    for where, rows in tables.items():
        if any(map(rows.equals, tests.values())):
            log.warning("The test set has the very rows of %s, which flatters that data.", where)


def _warn_of_new_values(table: Table, earlier: Encoding) -> None:
    """Warn of the labels, and the missing numbers, for which an earlier encoding has no feature."""
    for (column, feature), variable in zip(earlier.used, table.used, strict=True):
        if isinstance(feature, LabelEncoding):
            is_new = np.array([*(i < 0 for i in find_labels(variable.levels, feature.labels)), False])
            held = variable.values[table.rows]
            if len(new := held[is_new[held]]):
                shown = listed([variable.levels[i] for i in np.unique(new)], 4)
                log.warning(
                    "In %s rows, column %r holds a label that the earlier encoding lacks (%s). They get none "
                    "of its features. If such labels matter, %s.",
                    *(f"{len(new):,}", column.name, shown, AFRESH),
                )
        elif column.kind == "number" and column.width == 1 and (empty := variable.missing[table.rows].sum()):
            log.warning(
                "In %s rows, column %r is empty, which the earlier encoding cannot mark. They get its mean.",
                *(f"{empty:,}", column.name),
            )


def _warn_of_numbers(table: Table, settings: TableSettings, sources: Tables) -> None:
    used = np.flatnonzero(~table.target.missing)

    def place(position: int) -> str:
        row = used[position]
        owners = [name for name, rows in (table.clients or {}).items() if row in rows]
        client = f" (client {owners[0]!r})" if owners and settings.client_column else ""
        where, position = locate_row(row, sources)
        return f"row {sources[where].index[position]} of {where}{client}"

    name, targets = f"The target {table.target.name!r}", table.target.values[used]
    if table.target.levels:  # NaN for the classes that are words.
        targets = read_numbers(pd.Series(table.target.levels, dtype="str")).values[targets]
    numbers = {f.name: f.values[used] for f in table.features if f.kind == "number"}
    for column, values in ({table.target.name: targets} | numbers).items():
        if not settings.takes_as_is(column):
            check_outliers(column, values, place, is_target=column == table.target.name)
    if settings.task is None and table.earlier is None and not np.isnan(targets).any():
        warn_of_guessed_task(name, *np.unique(targets, return_counts=True), table.task, "--task {task}")


def _may_be_id(feature: Variable) -> bool:
    if feature.kind != "number" or not _MAYBE_ID.search(feature.name):
        return False
    values = feature.values[~feature.missing]
    return not (values % 1).any() and len(np.unique(values)) > len(values) / 2
