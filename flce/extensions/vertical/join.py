"""From the tables of a vertical federation's clients to one parsed table, with a row for each person."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from flce.core.errors import InputError, suggest
from flce.data.columns.inference import ASKED, Variable, read_target
from flce.data.columns.row_facts import RowFacts, read_row_facts
from flce.data.columns.task_guess import FEW
from flce.data.encode.fit import Table
from flce.data.read.cells import CellsByTable
from flce.data.read.headers import header_key
from flce.data.read.workbooks import check_no_errors
from flce.data.settings import TableSettings
from flce.data.tables.parse import ERRORS_IN_TARGET, no_feature, read_features
from flce.data.tables.table_warnings import warn_about_table
from flce.data.tables.user_frame import user_columns
from flce.extensions.vertical.keys import ABSENT, match_keys
from flce.extensions.vertical.user_frame import joined_columns

LEAST_DOUBT = 0.05
"""A column is a copy of the target if it makes at most this share of the mistakes of a guess."""
JOINED = "all clients"
_LISTS = ("ignore", "categorical", "numeric", "text")
_FACTS = ("group", "latest", "explain_by")
log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class ClientTable:
    where: str
    """What messages call it."""
    cells: pd.DataFrame
    types: Mapping[str, Any]
    """Those of the columns, if the user gave a DataFrame."""

    @cached_property
    def header(self) -> dict[str, str]:
        return {header_key(title): title for title in self.cells}

    def has(self, column: str | None) -> bool:
        return column is not None and header_key(column) in self.header

    def column(self, name: str) -> pd.Series:
        return self.cells[self.header[header_key(name)]]


@dataclass(frozen=True, eq=False)
class Join:
    table: Table
    owners: tuple[str, ...]
    """The client of each feature that is not ignored."""
    people: dict[str, int]
    target_holder: str
    titles: dict[str, list[str]]
    """By client, its columns that the user did not leave out."""


def join_tables(
    clients: Mapping[str, ClientTable], key: str, settings: TableSettings, test: ClientTable | None
) -> Join:
    """Join the tables on the people who have a target. `test` lists the keys of those to hold out.

    Each table is read by itself, so two clients may use one name for a column, or two decimal marks.
    """
    _check_named_columns(clients, settings)
    target_name = str(settings.target)
    holder = _target_holder(clients, key, target_name)
    labelled = {clients[holder].where: clients[holder].column(target_name)}
    check_no_errors(labelled, ERRORS_IN_TARGET)
    target, task = read_target(target_name, labelled, settings.task, settings.positive, settings.decimal)
    keys = {table.where: table.column(key) for table in [*clients.values(), *([test] if test else [])]}
    positions = match_keys(keys, clients[holder].where, ~target.missing)
    places = {name: positions[table.where] for name, table in clients.items()}

    parsed = {name: _read_features(clients[name], key, settings) for name in sorted(clients)}
    read = {name: [feature for feature, _ in own] for name, own in parsed.items()}
    features = tuple(
        replace(_by_person(feature, places[name]), name=f"{name}: {feature.name}")
        for name, own in read.items()
        for feature in own
    )
    owners = tuple(name for name, own in read.items() for feature in own if feature.kind != "ignored")
    if not owners:
        raise no_feature(target.name, {feature.name: feature.reason for feature in features})
    own_rows = np.flatnonzero(~target.missing)
    own_table = Table(tuple(read[holder]), target, task, own_rows)
    warn_about_table(own_table, settings, {clients[holder].where: clients[holder].cells}, {})
    _warn_of_gaps(clients, read, places, holder)

    target = _by_person(target, places[holder])
    for name, own in read.items():
        _check_for_copies(
            clients[name].where, [_by_person(each, places[name]) for each in own], target, settings
        )
    rows, tested = _split_off_test(target, test, positions)
    facts = _read_facts(clients, holder, places, settings, target)
    table = Table(features, target, task, rows, {JOINED: rows}, tested, facts=facts)
    titles = {name: [each.name for each in own if each.reason != ASKED] for name, own in read.items()}
    if not any(feature.kind == "embedded" for feature in features):
        given = {n: user_columns(parsed[n], {t.where: t.cells}, t.types) for n, t in clients.items()}
        table = replace(table, user_columns=joined_columns(given, titles, places))
    people = {name: int(np.sum(own != ABSENT)) for name, own in places.items()}
    return Join(table, owners, people, holder, titles)


def _check_named_columns(clients: Mapping[str, ClientTable], settings: TableSettings) -> None:
    titles = dict.fromkeys(title for table in clients.values() for title in table.cells)
    named = [getattr(settings, field) for field in ("target", *_FACTS)]
    for name in [*filter(None, named), *(name for field in _LISTS for name in getattr(settings, field))]:
        if not any(table.has(name) for table in clients.values()):
            raise InputError(f"No client has a column {name!r}. {suggest(name, titles)}")


def _target_holder(clients: Mapping[str, ClientTable], key: str, target: str) -> str:
    if header_key(key) == header_key(target):
        raise InputError(f"Column {key!r} cannot be both key and target. Name it once.")
    holder, *others = (name for name, table in clients.items() if table.has(target))
    if others:
        raise InputError(
            f"Both {clients[holder].where} and {clients[others[0]].where} have the target {target!r}. Keep "
            "it in one file: a copy would pass for a perfect feature. If the clients hold different people "
            "with the same columns, leave out --vertical and --key."
        )
    return holder


def _read_features(
    table: ClientTable, key: str, settings: TableSettings
) -> list[tuple[Variable, CellsByTable]]:
    """Read one client's columns, with those of the user's choices that concern them."""

    def is_own(name: str | None) -> bool:
        return table.has(name) and header_key(str(name)) != header_key(key)

    own: dict[str, object] = {field: tuple(filter(is_own, getattr(settings, field))) for field in _LISTS}
    own |= {field: None for field in ("target", *_FACTS) if not is_own(getattr(settings, field))}
    if not own["text"]:  # An encoder without a column would mean a folder of images.
        own["encoder"] = None
    # The key is passed as the client column, which is the one that is neither feature nor target.
    settings = settings.model_copy(update={**own, "client_column": key})
    return read_features({table.where: table.cells}, settings)


def _by_person(column: Variable, places: np.ndarray) -> Variable:
    """Put a column in the order of the people. It is missing for those whom its table does not hold."""
    if column.kind == "ignored":
        return column
    missing = np.nan if column.kind == "number" else -1
    return replace(column, values=np.where(places == ABSENT, missing, column.values[places]))


def _check_for_copies(
    where: str, features: list[Variable], target: Variable, settings: TableSettings
) -> None:
    for feature in (each for each in features if each.kind in ("number", "category")):
        if not settings.takes_as_is(feature.name) and _is_the_target(feature, target):
            raise InputError(
                f"Column {feature.name!r} of {where} gives the target {target.name!r} away, and would earn "
                "most of the pot. If it is a copy, pass it to --ignore. If it is known before the target is, "
                "pass it to --as-is."
            )


def _is_the_target(feature: Variable, target: Variable) -> bool:
    """Tell whether a column alone removes nearly all doubt about the target, in whatever codes or units."""
    known = ~feature.missing
    values, targets = feature.values[known], target.values[known]
    if len(values) < 2 * FEW or not np.ptp(targets) or not np.ptp(values):
        return False
    if target.kind == "number":
        return feature.kind == "number" and bool(abs(spearmanr(values, targets)[0]) > 1 - LEAST_DOUBT / 100)
    if len(np.unique(values)) > 2 * len(target.levels):
        return False
    counts = pd.crosstab(values, targets).to_numpy()
    mistakes, of_a_guess = len(values) - counts.max(axis=1).sum(), len(values) - counts.sum(axis=0).max()
    return bool(mistakes <= LEAST_DOUBT * of_a_guess)


def _split_off_test(
    target: Variable, test: ClientTable | None, positions: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    if test is None:
        return np.arange(len(target.values)), None
    is_tested = positions[test.where] != ABSENT
    if is_tested.all():
        raise InputError(f"{test.where} lists every person, so none is left to train on. List only some.")
    return np.flatnonzero(~is_tested), np.flatnonzero(is_tested)


def _read_facts(
    clients: Mapping[str, ClientTable],
    holder: str,
    places: Mapping[str, np.ndarray],
    settings: TableSettings,
    target: Variable,
) -> RowFacts:
    """Read the groups, dates and slices. Of several clients with such a column, the target's holder wins."""
    facts = RowFacts()
    for field, fact in zip(_FACTS, ("groups", "dates", "explained"), strict=True):
        if (column := getattr(settings, field)) is not None:
            name = next(name for name in (holder, *sorted(clients)) if clients[name].has(column))
            cells, is_held = clients[name].column(column).iloc[places[name]], places[name] != ABSENT
            is_numeric = cells.dtype.kind in "iuf"
            cells = cells.convert_dtypes().where(is_held) if is_numeric else cells.where(is_held, "")
            alone = settings.model_copy(update={**dict.fromkeys(_FACTS), field: column})
            found = read_row_facts({clients[name].where: cells.to_frame()}, {}, alone, target, [])
            facts = replace(facts, **{fact: getattr(found, fact)})
    return facts


def _warn_of_gaps(
    clients: Mapping[str, ClientTable],
    features: Mapping[str, list[Variable]],
    places: Mapping[str, np.ndarray],
    holder: str,
) -> None:
    for name, own in features.items():
        for feature in own if name != holder else ():
            if feature.kind == "ignored" and feature.reason != ASKED:
                log.warning("Column %r of client %r is left out: %s.", feature.name, name, feature.reason)
        if all(feature.kind == "ignored" for feature in own):
            if name != holder:
                raise InputError(
                    f"{clients[name].where} has no column to learn from. Add one, or leave the file out."
                )
            log.warning(
                "Client %r holds the target and no feature, so it earns nothing here: every coalition is "
                "given the target, and only columns are valued. Agree on its pay for the target separately.",
                name,
            )
        if lacking := np.sum(places[name] == ABSENT):
            log.warning(
                "Client %r lacks %d of the %d people. Its columns count as missing for them.",
                *(name, lacking, len(places[name])),
            )
