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


def column_types(sources: Sequence[object]) -> dict[str, Any]:
    """Return each column's type in the first of the sources that is a DataFrame and has it."""
    frames = [source for source in reversed(sources) if isinstance(source, pd.DataFrame)]
    return {spell(name): kind for frame in frames for name, kind in frame.dtypes.items()}


def user_columns(
    read: Sequence[tuple[Variable, CellsByTable]], tables: Tables, types: Mapping[str, Any]
) -> UserColumns:
    """The first table sets the columns' order. `types` are those that they had in the user's DataFrames."""
    places = {header_key(name): place for place, name in enumerate(next(iter(tables.values())))}
    kept = [(variable, parts) for variable, parts in read if variable.reason != ASKED]
    kept.sort(key=lambda pair: places.get(header_key(pair[0].name), len(places)))
    variables = [variable for variable, _ in kept]
    left_out = tuple(variable.name for variable in variables if variable.kind == "ignored")
    texts = {  # Text in a DataFrame stays as it is, even if it reads NA or 007.
        variable.name: {where: parts.get(where, pd.Series("", rows.index)) for where, rows in tables.items()}
        for variable, parts in kept
        if variable.name in left_out or pd.api.types.is_string_dtype(types.get(variable.name, float))
    }
    categorical = tuple(variable.name for variable in variables if variable.keeps_all_levels)
    return UserColumns(partial(_frame, variables, texts, types), left_out, categorical)


def _frame(
    variables: Sequence[Variable], texts: Mapping[str, CellsByTable], types: Mapping[str, Any]
) -> pd.DataFrame:
    columns = {}
    for variable in variables:
        given = types.get(variable.name)
        if variable.name in texts:
            text = text_of(texts[variable.name]).reset_index(drop=True)
            cells = text.mask(text.eq(""))
            if not pd.api.types.is_string_dtype(given):
                codes, levels = pd.factorize(cells)
                cells = _labels(codes, [*levels])
        elif variable.kind == "number":
            values, was_float = variable.values, getattr(given, "kind", "") == "f"
            is_whole = (values == np.rint(values)).all() and np.abs(values).max() < LARGEST_EXACT
            cells = pd.Series(values.astype(np.int64) if is_whole and not was_float else values)
        else:
            cells = _labels(variable.values, variable.levels)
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
