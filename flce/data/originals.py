"""Users' rows as they gave them, for the models that can take them so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from flce.data.columns.inference import ASKED, Variable
from flce.data.name_order import label_key
from flce.data.read.cells import CellsByTable, spell, text_of


def typed_labels(labels: Sequence[str]) -> np.ndarray:
    """Return labels as pandas would read them from a file: as numbers, as booleans, or as text."""
    if set(map(label_key, labels)) <= {"true", "false"}:
        return np.array([label_key(label) == "true" for label in labels])
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    return numbers.to_numpy() if numbers.notna().all() and numbers.is_unique else np.array(labels, object)


@dataclass(frozen=True, eq=False)
class UserColumns:
    """A table's columns in the user's order. They are put together only if a model asks for them."""

    variables: Sequence[Variable]
    left_out: Mapping[str, CellsByTable]
    """The cells of those that flce left out unasked, such as IDs, dates and free text."""
    n_rows: Mapping[str, int]
    """By table."""
    types: Mapping[str, Any]
    """By column, its type in the user's DataFrame."""

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> "UserColumns":
        columns = cls((), {}, {}, {})
        vars(columns)["frame"] = frame.reset_index(drop=True)
        return columns

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every row of every table, and every column but those that the user left out."""
        return pd.DataFrame({v.name: self._typed(v) for v in self.variables if v.reason != ASKED})

    def _typed(self, variable: Variable) -> pd.Series:
        cells, given = self._cells(variable), self.types.get(variable.name)
        if isinstance(given, pd.CategoricalDtype):
            known = {label_key(spell(label)): label for label in given.categories}
            found = {label: known.get(label_key(spell(label))) for label in cells.dropna().unique()}
            return cells.astype("category") if None in found.values() else cells.map(found).astype(given)
        if getattr(given, "kind", "") == "M":
            return pd.to_datetime(cells, format="ISO8601")
        return cells.astype("category") if variable.keeps_all_levels else cells

    def _cells(self, variable: Variable) -> pd.Series:
        if variable.kind == "ignored":
            parts = self.left_out[variable.name]
            text = text_of({at: parts.get(at, pd.Series([""] * n)) for at, n in self.n_rows.items()})
            codes, levels = pd.factorize(text.mask(text.eq("")))
        elif variable.kind == "category":
            codes, levels = variable.values, pd.Index(variable.levels)
        else:
            values, was_float = variable.values, getattr(self.types.get(variable.name), "kind", "") == "f"
            is_whole = not was_float and (values == np.rint(values)).all() and np.abs(values).max() < 2**53
            return pd.Series(values.astype(np.int64) if is_whole else values)
        return pd.Series(typed_labels([*levels])).reindex(codes).reset_index(drop=True).infer_objects()


@dataclass(frozen=True, eq=False)
class Originals:
    """What undoes a federation's encoding."""

    columns: UserColumns | None
    """`Samples.origins` are positions in it. It is None where the encoded features are all that there is."""
    amounts: np.ndarray | None
    """In a regression, every target as it was given."""
    target_mean: float
