"""From users' files or DataFrames to one parsed table, with the rows of each client."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.columns.inference import (
    ASKED,
    Variable,
    check_events,
    ignored,
    read_embedded,
    read_feature,
    read_target,
)
from flce.data.columns.row_facts import Tables, read_row_facts
from flce.data.encode.apply import read_features_as, read_target_as
from flce.data.encode.fit import Table
from flce.data.encode.saved import NEW, check_settings_fit
from flce.data.encoding import SavedEncoding
from flce.data.limits import check_client_count
from flce.data.name_order import label_key, natural_order
from flce.data.read.cells import LARGEST_EXACT, CellsByTable, to_text
from flce.data.read.headers import header_key
from flce.data.read.workbooks import ERRORS_IN_FEATURE, ERRORS_IN_TARGET, check_no_errors, error_cells
from flce.data.settings import TableSettings
from flce.data.tables.user_frame import user_columns

TestOwners = Sequence[str] | Literal["column"] | None
"""The client that holds each test table, "column" if their client column tells, or None for the server."""

log = logging.getLogger("flce")


def parse_tables(
    tables: Tables,
    settings: TableSettings,
    *,
    names: Sequence[str] | None = None,
    tests: Tables | None = None,
    test_owners: TestOwners = None,
    earlier: SavedEncoding | None = None,
    types: Mapping[str, Any] | None = None,
) -> Table:
    """Parse tidy tables, keyed by what messages call them. `names` makes each table a client.

    Features are sorted by name, so neither the order of the columns nor that of the tables matters.
    Rows without a target are left out. With an `earlier` encoding, each column is read as that one says.
    """
    name, everything = settings.required_target(), {**tables, **(tests or {})}
    if earlier is None:
        targets = {where: table[name] for where, table in everything.items()}
        check_no_errors(targets, ERRORS_IN_TARGET)
        target, task = read_target(name, targets, settings.task, settings.positive, settings.decimal)
        if settings.time:
            check_events(name, target.levels, settings.positive)
        read = read_features(everything, settings)
        if all(feature.kind == "ignored" for feature, _ in read):
            raise no_feature(name, {feature.name: feature.reason for feature, _ in read})
    else:
        check_settings_fit(earlier, settings)
        target, task = read_target_as(earlier, everything, settings.decimal), earlier.task
        read = _read_as_earlier(everything, settings, earlier)
    features = tuple(feature for feature, _ in read)
    facts = read_row_facts(tables, tests or {}, settings, target, read)
    sizes = [len(table) for table in tables.values()]
    rows, test_rows = labelled_rows(target, tables)
    clients = None
    if settings.client_column is not None:
        clients = _group(rows, *_read_clients(tables, settings.client_column))
    elif names is not None:
        clients = _group(rows, np.repeat(np.arange(len(names)), sizes), names)
    parsed = Table(features, target, task, rows, clients, facts=facts, earlier=earlier)
    if not any(feature.kind == "embedded" for feature in features):
        parsed = replace(parsed, user_columns=user_columns(read, everything, types or {}))
    if not tests:
        return parsed
    start = sum(sizes)
    sources = np.repeat(np.arange(len(tests)), [len(table) for table in tests.values()])[test_rows - start]
    check_test_has_rows(", ".join(tests), target.name, test_rows)
    for i, where in enumerate(tests):
        _check_test_classes(where, target, rows, test_rows[sources == i])
    if test_owners is None:
        return replace(parsed, test=test_rows)
    if test_owners == "column":
        owners, test_owners = _read_clients(tests, str(settings.client_column))
        sources = owners[test_rows - start]
    check_test_owners(test_owners, clients or {})
    client_tests = dict(zip(test_owners, _split_by(test_rows, sources, len(test_owners)), strict=True))
    return replace(parsed, test=test_rows, client_tests=client_tests)


def labelled_rows(target: Variable, tables: Tables) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the rows that have a target: those in the tables, and those in test files."""
    rows = np.flatnonzero(~target.missing)
    is_own = rows < sum(map(len, tables.values()))
    if not is_own.any():
        raise InputError(f"No row of {', '.join(tables)} has a value in {target.name!r}. Check --target.")
    return rows[is_own], rows[~is_own]


def check_test_owners(owners: Iterable[str], clients: Collection[str]) -> None:
    for name in owners:
        if name not in clients:
            raise InputError(
                f"There are test rows of {name!r}, which is not a client. Respell the name, or remove those "
                f"rows. {suggest(name, clients)}"
            )


def _read_as_earlier(
    tables: Tables, settings: TableSettings, earlier: SavedEncoding
) -> list[tuple[Variable, CellsByTable]]:
    """Read the columns that an earlier encoding uses, and leave the others out."""
    read = read_features_as(earlier, tables, settings.decimal, settings.encoder)
    used = {header_key(feature.name) for feature, _ in read}
    reasons = {header_key(column.name): column.detail for column in earlier.columns}
    for name, role, parts in _columns(tables, settings):
        if header_key(name) not in used:
            reason = ASKED if role == "ignored" else reasons.get(header_key(name), NEW)
            read.append((ignored(name, reason), parts))
    return read


def read_features(tables: Tables, settings: TableSettings) -> list[tuple[Variable, CellsByTable]]:
    """Return every column but the target and the client column, each with its cells."""
    features: list[tuple[Variable, CellsByTable]] = []
    for name, role, parts in _columns(tables, settings):
        if role == "ignored":
            feature = ignored(name, ASKED)
        elif role in ("text", "image"):
            check_no_errors(parts, ERRORS_IN_FEATURE)
            feature = read_embedded(name, parts, str(settings.encoder), "text" if role == "text" else "image")
        else:
            feature = _read_checked(name, parts, role, settings.decimal)
        if feature.kind != "ignored":
            check_all_have(name, list(tables), list(parts))
        features.append((feature, parts))
    return features


def _columns(tables: Tables, settings: TableSettings) -> Iterator[tuple[str, str | None, CellsByTable]]:
    """Yield the name, role and cells of every column but the target and the client column."""
    headers = {where: {header_key(name): name for name in table} for where, table in tables.items()}
    spelled = {key: name for header in reversed(headers.values()) for key, name in header.items()}
    roles = column_roles(settings, spelled)
    for key in in_feature_order(spelled):
        if roles.get(key) not in ("target", "client"):
            parts = {where: tables[where][header[key]] for where, header in headers.items() if key in header}
            yield spelled[key], roles.get(key), parts


def in_feature_order(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (natural_order(key), key))


def check_all_have(column: str, tables: Sequence[str], having: Sequence[str]) -> None:
    if len(having) < len(tables):
        lacking = next(where for where in tables if where not in having)
        raise InputError(
            f"{lacking} has no column {column!r}, which {having[0]} has. Add or rename the column, "
            "or pass it to --ignore."
        )


def no_feature(target: str, reasons: Mapping[str, str]) -> InputError:
    shown = "".join(f" {name!r} is left out: {reason}." for name, reason in list(reasons.items())[:5])
    return InputError(f"No column is left to predict {target!r} from.{shown} Add a feature.")


def _read_checked(name: str, parts: CellsByTable, role: str | None, decimal: str | None) -> Variable:
    """Read a feature. Spreadsheet errors are refused, unless the column is left out even without them."""
    errors = {where: error_cells(cells) for where, cells in parts.items()}
    if not any(found.any() for found in errors.values()):
        return read_feature(name, parts, role, decimal)
    others = {where: to_text(cells).mask(errors[where], "") for where, cells in parts.items()}
    feature = read_feature(name, others, role, decimal)
    if feature.kind != "ignored" or all(cells.eq("").all() for cells in others.values()):
        check_no_errors(parts, ERRORS_IN_FEATURE)
    return feature


def column_roles(settings: TableSettings, spelled: Mapping[str, str]) -> dict[str, str]:
    """Return what the user said about each column, by header key."""
    said = {
        "target": [settings.target],
        "client": [settings.client_column],
        "ignored": settings.ignore,
        "category": settings.categorical,
        "number": settings.numeric,
        "text": settings.text,
        "image": settings.image_columns,
    }
    roles: dict[str, str] = {}
    for role, names in said.items():
        name: str | None
        for name in filter(None, names):
            if header_key(name) not in spelled:
                raise InputError(f"The data have no column {name!r}. {suggest(name, spelled.values())}")
            if (earlier := roles.setdefault(header_key(name), role)) != role:
                raise InputError(f"Column {name!r} cannot be both {earlier} and {role}. Name it once.")
    for option, name, allowed in (
        ("--group", settings.group, ("ignored",)),
        ("--time", settings.time, ("ignored",)),
        ("--latest", settings.latest, ("ignored", "category", "number")),
    ):
        if name is not None and (role := roles.setdefault(header_key(name), "ignored")) not in allowed:
            raise InputError(f"Column {name!r} cannot be both {role} and {option}. Name it once.")
    return roles


def _read_clients(tables: Tables, column: str) -> tuple[np.ndarray, list[str]]:
    """Return each row's client number, and the names. A name is text: NA and 007 stay as they are."""
    parts = {where: to_text(table[column]) for where, table in tables.items()}
    check_no_errors(parts, "Write the clients' names there.")
    for where, cells in parts.items():
        if (typed := tables[where][column]).dtype.kind == "f" and (typed.abs() >= LARGEST_EXACT).any():
            log.warning(
                "Column %r of %s holds IDs too long for its floating-point type, so clients may have merged. "
                "Store them as text or integers.",
                *(column, where),
            )
        if (blank := cells.eq("").to_numpy()).any():
            row = cells.index[blank.argmax()]
            raise InputError(f"Row {row} of {where} names no client in {column!r}. Fill it in or remove it.")
    codes, found = pd.factorize(pd.concat(parts.values()))
    check_client_count(len(found))
    names = sorted(found.tolist(), key=lambda name: (natural_order(label_key(name)), name))
    spellings: dict[str, str] = {}
    for name in names:
        if (other := spellings.setdefault(label_key(name), name)) != name:
            raise InputError(
                f"Column {column!r} holds both {other!r} and {name!r}. Spell them alike if they are one "
                "client, or rename one."
            )
    return pd.Index(names).get_indexer(found)[codes], names


def _group(rows: np.ndarray, owners: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
    counts = np.bincount(owners[rows], minlength=len(names))
    if not counts.all():
        raise InputError(
            f"Client {names[int(counts.argmin())]!r} has no row with a target. Label or remove its rows."
        )
    return dict(zip(names, _split_by(rows, owners[rows], len(names)), strict=True))


def _split_by(rows: np.ndarray, owners: np.ndarray, count: int) -> list[np.ndarray]:
    bounds = np.bincount(owners, minlength=count).cumsum()[:-1]
    return np.split(rows[np.argsort(owners, kind="stable")], bounds)


def check_test_has_rows(where: str, target: str, rows: np.ndarray) -> None:
    if not len(rows):
        raise InputError(f"No row of {where} has a value in {target!r}. A test set needs its targets.")


def _check_test_classes(where: str, target: Variable, rows: np.ndarray, test_rows: np.ndarray) -> None:
    if target.levels and len(unknown := np.setdiff1d(target.values[test_rows], target.values[rows])):
        known = [target.levels[code] for code in np.unique(target.values[rows])]
        label = target.levels[unknown[0]]
        raise InputError(
            f"{where} has the label {label!r} in {target.name!r}, which no client has. Respell it or remove "
            f"those rows. {suggest(label, known)}"
        )
