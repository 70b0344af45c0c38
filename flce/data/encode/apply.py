"""Reading tables as an encoding says: that of live clients, or that of an earlier period."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.columns.inference import (
    STRAY_IN_FEATURE,
    STRAY_IN_TARGET,
    Variable,
    find_labels,
    read_codes,
    read_embedded,
    read_words,
)
from flce.data.columns.row_facts import Tables, find_column, read_survival_times
from flce.data.encode.features import encode_features, encoder_of
from flce.data.encode.saved import AFRESH
from flce.data.encoding import EmbeddedEncoding, Encoding, NumberEncoding, SavedEncoding
from flce.data.federation import Samples
from flce.data.intake import Intake
from flce.data.read.cells import CellsByTable, joined, numbers_of
from flce.data.read.workbooks import ERRORS_IN_FEATURE, ERRORS_IN_TARGET, check_no_errors
from flce.data.settings import TableSettings


def intake_of(encoding: Encoding, settings: TableSettings) -> Intake:
    """A recoding of one site can apply to new rows only if a column names each row's site."""
    recode = tuple(each for each in settings.recode if each.site is None or settings.client_column)
    embedded = (column for column in encoding.columns if column.kind == "embedded")
    encoder = next(map(encoder_of, embedded), None) if settings.encoder else None
    if settings.encoder and (folder := Path(settings.encoder).expanduser()).is_dir():
        encoder = str(folder.absolute())
    return Intake(
        encoding=encoding,
        missing=settings.missing,
        recode=recode,
        client_column=settings.client_column,
        decimal=settings.decimal,
        encoder=encoder,
    )


def encode_rows(
    where: str, table: pd.DataFrame, encoding: Encoding, decimal: str | None, encoder: str | None
) -> tuple[Samples, np.ndarray]:
    """Encode the rows of a tidy table that have a target, and return their positions too.

    `encoder` names the pretrained encoder to embed with. An encoding only says what its digest must be.
    """
    target = read_target_as(encoding, {where: table}, decimal)
    variables = [variable for variable, _ in read_features_as(encoding, {where: table}, decimal, encoder)]
    rows = np.flatnonzero(~target.missing)
    features = encode_features(encoding, variables, rows)
    times = (
        read_survival_times(encoding.time, {where: table}, target, decimal).values[rows]
        if encoding.time
        else None
    )
    return Samples(features, encoding.encode_targets(target.values[rows], times)), rows


def read_target_as(encoding: Encoding, tables: Tables, decimal: str | None) -> Variable:
    """Read the target as numbers, or as positions among the encoding's classes."""
    name = encoding.columns[0].name
    parts = _cells(encoding, name, tables, ERRORS_IN_TARGET)
    if encoding.task == "regression":
        return Variable(name, "number", joined(numbers_of(parts, decimal), STRAY_IN_TARGET))
    numbered = []
    for where, cells in parts.items():
        target = _read_labels(name, {where: cells}, encoding.classes, encoding.classes_are_codes, decimal)
        classes = find_labels(target.levels, encoding.classes)
        if -1 in classes:
            raise _unknown_class(encoding, where, target.levels[classes.index(-1)])
        numbered.append(np.array([*classes, -1], np.int64)[target.values])
    return Variable(name, "category", np.concatenate(numbered), encoding.classes)


def read_features_as(
    encoding: Encoding, tables: Tables, decimal: str | None, encoder: str | None
) -> list[tuple[Variable, CellsByTable]]:
    """Return the columns that the encoding turns into features, each with its cells."""
    features = []
    for column, feature in encoding.used:
        name, parts = column.name, _cells(encoding, column.name, tables, ERRORS_IN_FEATURE)
        if isinstance(feature, NumberEncoding):
            variable = Variable(name, "number", joined(numbers_of(parts, decimal), STRAY_IN_FEATURE))
        elif isinstance(feature, EmbeddedEncoding):
            variable = read_embedded_as(name, parts, feature, encoder)
        else:
            variable = _read_labels(name, parts, feature.labels, feature.are_codes, decimal)
        features.append((variable, parts))
    return features


def _cells(encoding: Encoding, name: str, tables: Tables, remedy: str) -> CellsByTable:
    parts = {}
    for where, table in tables.items():
        if (cells := find_column(table, name)) is None:
            if isinstance(encoding, SavedEncoding):
                user, way_out = "the earlier encoding uses", AFRESH
            else:
                user, way_out = "the clients have", "pass it to --ignore"
            raise InputError(
                f"{where} has no column {name!r}, which {user}. Add or rename the column, or {way_out}."
            )
        parts[where] = cells
    check_no_errors(parts, remedy)
    return parts


def _unknown_class(encoding: Encoding, where: str, label: str) -> InputError:
    cause = (
        f"which the earlier encoding lacks. Respell it, remove those rows, or {AFRESH}."
        if isinstance(encoding, SavedEncoding)
        else "which no client names: a client names only labels that enough of its rows share. Respell it, "
        "remove those rows, or have a client that holds it lower its minimum of rows for a label."
    )
    return InputError(
        f"{where} has the label {label!r} in {encoding.columns[0].name!r}, {cause} "
        f"{suggest(label, encoding.classes)}"
    )


def _read_labels(
    name: str, parts: CellsByTable, labels: Sequence[str], are_codes: bool, decimal: str | None
) -> Variable:
    if are_codes:
        numbers = numbers_of(parts, decimal)
        joined(numbers, "The clients hold numbers there. Correct or empty the cell.")
        if codes := read_codes(name, parts, numbers):
            return codes
    return read_words(name, parts, minus_is_label="+" in labels or "-" in labels)


def read_embedded_as(
    name: str,
    parts: CellsByTable,
    feature: EmbeddedEncoding,
    encoder: str | None,
    *,
    may_be_empty: bool = False,
) -> Variable:
    variable = read_embedded(name, parts, encoder, feature.medium, may_be_empty) if encoder else None
    if variable is None or variable.embedder is None or variable.embedder.digest != feature.digest:
        raise InputError(
            f"The encoding embeds {name!r} with another encoder, or another version of {encoder or 'it'}. "
            "Give --encoder a copy of the same files."
        )
    return variable
