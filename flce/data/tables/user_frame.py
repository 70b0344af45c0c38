"""Putting a parsed table's columns together again, as pandas would have read them from the user's files."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from flce.data.columns.inference import ASKED, Variable
from flce.data.columns.row_facts import Tables
from flce.data.name_order import label_key
from flce.data.originals import UserColumns, typed_labels
from flce.data.read.cells import LARGEST_EXACT, CellsByTable, spell, text_of
from flce.data.read.headers import header_key


def user_columns(
    read: Sequence[tuple[Variable, CellsByTable]], tables: Tables, types: Mapping[str, Any]
) -> UserColumns:
    """The first table sets the columns' order. `types` are those that they had in the user's DataFrames."""
    places = {header_key(name): place for place, name in enumerate(next(iter(tables.values())))}
    kept = [(variable, parts) for variable, parts in read if variable.reason != ASKED]
    kept.sort(key=lambda pair: places.get(header_key(pair[0].name), len(places)))
    left_out = {
        variable.name: {where: parts.get(where, pd.Series("", rows.index)) for where, rows in tables.items()}
        for variable, parts in kept
        if variable.kind == "ignored"
    }
    return UserColumns(partial(_frame, [variable for variable, _ in kept], left_out, types), (*left_out,))


def _frame(
    variables: Sequence[Variable], left_out: Mapping[str, CellsByTable], types: Mapping[str, Any]
) -> pd.DataFrame:
    columns = {}
    for variable in variables:
        given = types.get(variable.name)
        if variable.kind == "number":
            values, was_float = variable.values, getattr(given, "kind", "") == "f"
            is_whole = (values == np.rint(values)).all() and np.abs(values).max() < LARGEST_EXACT
            cells = pd.Series(values.astype(np.int64) if is_whole and not was_float else values)
        elif variable.kind == "category":
            cells = _labels(variable.values, variable.levels)
        else:
            text = text_of(left_out[variable.name])
            codes, levels = pd.factorize(text.mask(text.eq("")))
            cells = _labels(codes, [*levels])
        columns[variable.name] = _as_given(cells, given, is_category=variable.keeps_all_levels)
    return pd.DataFrame(columns)


def _labels(codes: np.ndarray, levels: Sequence[str]) -> pd.Series:
    return pd.Series(typed_labels(levels)).reindex(codes).reset_index(drop=True).infer_objects()


def _as_given(cells: pd.Series, given: Any, *, is_category: bool) -> pd.Series:
    if isinstance(given, pd.CategoricalDtype):
        known = {label_key(spell(label)): label for label in given.categories}
        found = {label: known.get(label_key(spell(label))) for label in cells.dropna().unique()}
        return cells.astype("category") if None in found.values() else cells.map(found).astype(given)
    if getattr(given, "kind", "") == "M":
        return pd.to_datetime(cells, format="ISO8601")
    return cells.astype("category") if is_category else cells
