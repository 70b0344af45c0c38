"""Encoding one table's rows with an encoding that was merged from the clients' descriptions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.cells import fold, read_numbers
from flce.data.columns import STRAY_IN_FEATURE, STRAY_IN_TARGET, Variable, read_codes, read_words
from flce.data.descriptions import Encoding, NumberEncoding
from flce.data.encoding import CategoryEncoder, Encoder, NumberEncoder, encode_features
from flce.data.federation import Samples
from flce.data.headers import header_key
from flce.data.tables import ERRORS_IN_FEATURE, ERRORS_IN_TARGET
from flce.data.workbooks import check_no_errors


def encode_rows(
    where: str, table: pd.DataFrame, encoding: Encoding, decimal: str | None
) -> tuple[Samples, np.ndarray]:
    """Encode the rows of a tidy table that have a target, and return their positions too."""
    header = {header_key(name): name for name in table}

    def cells(name: str, remedy: str) -> pd.Series:
        if header_key(name) not in header:
            raise InputError(
                f"{where} has no column {name!r}, which the clients have. Add or rename the column, or pass "
                "it to --ignore."
            )
        found = table[header[header_key(name)]]
        check_no_errors({where: found}, remedy)
        return found

    targets, rows = _targets(where, cells(encoding.columns[0].name, ERRORS_IN_TARGET), encoding, decimal)
    encoders: list[Encoder] = []
    values = []
    for column, feature in encoding.used:
        found = cells(column.name, ERRORS_IN_FEATURE)
        if isinstance(feature, NumberEncoding):
            encoders.append(NumberEncoder(column, feature.mean, feature.deviation))
            values.append(read_numbers(found, decimal).check(where, STRAY_IN_FEATURE))
        else:
            variable = _read_labels(where, found, feature.labels, feature.are_codes, decimal)
            positions = [feature.positions[i] if i >= 0 else -1 for i in _find(variable, feature.labels)]
            encoders.append(CategoryEncoder(column, np.array([*positions, feature.positions[-1]])))
            values.append(variable.values)
    return Samples(encode_features(encoders, values, rows), targets), rows


def _targets(
    where: str, cells: pd.Series, encoding: Encoding, decimal: str | None
) -> tuple[np.ndarray, np.ndarray]:
    if encoding.task == "regression":
        values = read_numbers(cells, decimal).check(where, STRAY_IN_TARGET)
        rows = np.flatnonzero(~np.isnan(values))
        return ((values[rows] - encoding.target_mean) / encoding.target_scale).astype(np.float32), rows
    target = _read_labels(where, cells, encoding.classes, encoding.classes_are_codes, decimal)
    classes = _find(target, encoding.classes)
    if -1 in classes:
        label = target.levels[classes.index(-1)]
        raise InputError(
            f"{where} has the label {label!r} in {target.name!r}, which no client names: a client names only "
            "labels that enough of its rows share. Respell it, remove those rows, or have a client that "
            f"holds it lower its minimum of rows for a label. {suggest(label, encoding.classes)}"
        )
    rows = np.flatnonzero(~target.missing)
    return np.array(classes, np.int64)[target.values[rows]], rows


def _read_labels(
    where: str, cells: pd.Series, labels: Sequence[str], are_codes: bool, decimal: str | None
) -> Variable:
    name, parts = str(cells.name), {where: cells}
    if are_codes:
        numbers = read_numbers(cells, decimal)
        numbers.check(where, "The clients hold numbers there. Correct or empty the cell.")
        if codes := read_codes(name, parts, {where: numbers}):
            return codes
    return read_words(name, parts, minus_is_label="+" in labels or "-" in labels)


def _find(variable: Variable, labels: Sequence[str]) -> list[int]:
    """Return where each of the variable's levels is among the labels, or -1."""
    position = {fold(label): i for i, label in enumerate(labels)}
    return [position.get(fold(level), -1) for level in variable.levels]
