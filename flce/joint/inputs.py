"""From what a user passes to a model's `predict` to what the model takes. Every row is kept, in its place."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.columns.inference import Variable, read_words
from flce.data.columns.row_facts import find_column
from flce.data.encode.apply import read_embedded_as
from flce.data.encode.features import encode_features
from flce.data.encoding import Encoding, LabelEncoding, NumberEncoding
from flce.data.intake import Intake
from flce.data.lazy import ModelInputs, each, first_array, named_arrays
from flce.data.name_order import label_key
from flce.data.read.cells import MISSING, decimal_mark, read_numbers, spell, to_text
from flce.data.read.image_folders import locate_images
from flce.data.read.mending import mended
from flce.data.schema import Schema
from flce.data.settings import TableSettings
from flce.joint.predictor import FrameColumn, Predictor

WHERE = "the table"


def model_inputs(data: Any, intake: Intake, predictor: Predictor) -> ModelInputs:
    if predictor.frame:
        table = _Cells(data, intake, [str(column.name) for column in predictor.frame])
        return pd.DataFrame({column.name: _as_fitted(table, column) for column in predictor.frame})
    if intake.encoding:
        return _encoded(_Cells(data, intake, ()), intake.encoding, intake.encoder)
    if intake.titles:
        table = _Cells(data, intake, intake.titles)
        data = np.column_stack([table.numbers(title) for title in intake.titles])
    inputs = _arrays(data, predictor.schema)
    if intake.channels:
        means, scales = (np.array(each, np.float32)[:, None, None] for _, each in intake.channels)
        return (inputs - means) / scales
    return inputs


class _Cells:
    """A table whose columns are found by name, and mended as the training rows were."""

    def __init__(self, data: Any, intake: Intake, titles: Sequence[str]) -> None:
        """A model that was trained on arrays with `titles` also takes an array in their order."""
        try:
            is_bare = not intake.encoding and isinstance(data, np.ndarray)
            table = pd.DataFrame(data, columns=titles if is_bare else None)
        except (ValueError, TypeError) as error:
            raise InputError(f"The model takes a table ({error}). Give it a DataFrame.") from None
        if not len(table):
            raise InputError("The table has no rows. Give it at least one.")
        self._table = table.set_axis(pd.Index([*map(spell, table)]), axis=1).reset_index(drop=True)
        self._intake, self._decimal = intake, intake.decimal or decimal_mark(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def _column(self, name: str) -> pd.Series | None:
        if isinstance(cells := find_column(self._table, name), pd.DataFrame):
            raise InputError(f"The table has two columns named {name!r}. Rename or remove one.")
        return cells

    def cells(self, name: str) -> pd.Series:
        intake = self._intake
        if (cells := self._column(name)) is None:
            raise InputError(
                f"The table has no column {name!r}, which the model reads. Add it, with empty cells where "
                f"its value is unknown. {suggest(name, self._table.columns)}"
            )
        if cells.dtype.kind == "b" and not intake.encoding:
            return cells
        columns = {name: cells if cells.dtype.kind in "iuf" else to_text(cells)}
        if intake.client_column and (sites := self._column(intake.client_column)) is not None:
            columns[intake.client_column] = sites
        mending = {"missing": intake.missing, "recode": intake.recode, "client_column": intake.client_column}
        settings = TableSettings.parse({**mending, "decimal": self._mark(name)})
        return mended(pd.DataFrame(columns), settings, WHERE)[name]

    def _mark(self, name: str) -> str | None:
        """Typed numbers are written with a point while they are mended, whatever the text beside them has."""
        cells = self._column(name)
        return "." if cells is not None and cells.infer_objects().dtype.kind in "iuf" else self._decimal

    def numbers(self, name: str) -> np.ndarray:
        if (cells := self.cells(name)).dtype.kind == "b":
            return cells.to_numpy(float, na_value=np.nan)
        return read_numbers(cells, self._mark(name)).check(WHERE, "Correct or empty the cell.")

    def labels(self, name: str, known: Sequence[str]) -> pd.Series:
        """Return text, spelled as the `known` label that it stands for. So 7.0 is 007, unless 7 is known."""
        text, by_key = to_text(self.cells(name)), {label_key(label): label for label in known}
        values = read_numbers(pd.Series(known, dtype="str")).values
        by_value = {value: label for value, label in zip(values, known, strict=True) if not np.isnan(value)}
        written = pd.Series(text.unique(), dtype="str")
        spelled = {
            cell: by_key.get(label_key(cell)) or by_value.get(value, cell)
            for cell, value in zip(written, read_numbers(written, self._mark(name)).values, strict=True)
        }
        return text.map(spelled | {label: label for label in known}).astype("str")


def _encoded(table: _Cells, encoding: Encoding, encoder: str | None) -> np.ndarray:
    variables = []
    for column, feature in encoding.used:
        if isinstance(feature, NumberEncoding):
            variables.append(Variable(column.name, "number", table.numbers(column.name)))
        elif isinstance(feature, LabelEncoding):
            cells, has_signs = table.labels(column.name, feature.labels), bool({"+", "-"} & {*feature.labels})
            variables.append(read_words(column.name, {WHERE: cells}, minus_is_label=has_signs))
        else:
            cells = to_text(table.cells(column.name))
            cells = locate_images(cells, Path(), WHERE) if feature.medium == "image" else cells
            variables.append(
                read_embedded_as(column.name, {WHERE: cells}, feature, encoder, may_be_empty=True)
            )
    return encode_features(encoding, variables, np.arange(len(table)))


def _as_fitted(table: _Cells, column: FrameColumn) -> pd.Series:
    """Give a column the type and the spellings that it had in training, as far as its values allow."""
    name, dtype = str(column.name), pd.api.types.pandas_dtype(column.dtype)
    if dtype.kind in "iuf":
        numbers = pd.Series(table.numbers(name))
        return numbers.astype(dtype) if dtype.kind == "f" or (numbers % 1 == 0).all() else numbers
    if dtype.kind == "M":
        return pd.to_datetime(to_text(table.cells(name)), format="ISO8601")
    known = {spell(label): label for label in column.labels}
    text = table.labels(name, [*known])
    typed = {cell: known.get(cell, np.nan if label_key(cell) in MISSING else cell) for cell in text.unique()}
    cells = pd.Series([typed[cell] for cell in text], dtype=object)
    if column.dtype == "category" and known:
        return cells.where(text.isin(known)).astype(pd.CategoricalDtype(column.labels, column.is_ordered))
    return cells.infer_objects() if dtype.kind == "b" else cells.astype(dtype)


def _arrays(data: Any, schema: Schema) -> ModelInputs:
    """Rows of several fields may come with their target, which is left aside."""
    example = schema.example
    try:
        if isinstance(example, tuple):
            places = named_arrays(example) if isinstance(data, Mapping) else range(len(example))
            data = tuple(data[place] for place in places)
        elif isinstance(data, Mapping):
            data = schema.form.inputs_of(data)
        inputs = each(_like, example, data)
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        fields = ", ".join(named_arrays(example))
        takes = f"an array of numbers for each of the fields {fields}" if fields else "one array of numbers"
        raise InputError(f"The model cannot take these rows ({error!r}). Give it {takes}.") from None
    if {len(array) for array in named_arrays(inputs).values()} != {max(1, len(first_array(inputs)))}:
        raise InputError("The rows are empty, or their fields differ in length. Give each the same rows.")
    return inputs


def _like(example: np.ndarray, given: Any) -> np.ndarray:
    """Texts of tokens may have another length than in training."""
    array, are_ids = np.asarray(given), example.dtype.kind in "iu"
    if array.ndim != example.ndim or not (are_ids or array.shape[1:] == example.shape[1:]):
        shape = ", ".join(["rows", *map(str, example.shape[1:])])
        raise InputError(f"The model takes an array of shape ({shape}), not {array.shape}. Reshape it.")
    return array.astype(np.float32 if are_ids and (array % 1).any() else example.dtype)
