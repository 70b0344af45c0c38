"""One client's own table, which it describes and encodes without showing anyone a row."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.columns.groups import count_parted, count_parted_ids, may_name_a_person
from flce.data.columns.inference import (
    FREE_TEXT,
    ID_NUMBERS,
    STRAY_IN_TARGET,
    Variable,
    is_numeric,
    read_words,
)
from flce.data.columns.outliers import are_drowned
from flce.data.columns.row_facts import Tables, read_row_facts
from flce.data.columns.task_guess import are_amounts
from flce.data.encode.apply import encode_rows
from flce.data.encode.fit import Table
from flce.data.encoding import Encoding
from flce.data.federation import Samples
from flce.data.read.cells import CellsByTable, joined, numbers_of, spell
from flce.data.read.files import read_path, read_source, tidy_cells
from flce.data.read.headers import header_key
from flce.data.read.tables import NoRowsError
from flce.data.read.workbooks import ERRORS_IN_TARGET, check_no_errors
from flce.data.settings import TableSettings
from flce.data.sites.describe import Describer
from flce.data.sites.description import MOST_GROUPS, Description
from flce.data.sites.slices import shared_slices
from flce.data.split.fold_assignment import hold_outs
from flce.data.tables.parse import check_test_has_rows, labelled_rows, read_features
from flce.data.tables.table_warnings import warn_about_table


class SiteTable:
    """A client's file, read as it would be if all files were pooled.

    With `hold_out`, its test rows are those of the `test` file, or else the tenth that pooling would hold
    out of it. With `folds` it stands for the first fold. The `private` columns are dropped first, and nothing
    is told about them.
    """

    def __init__(
        self,
        path: Path | pd.DataFrame,
        settings: TableSettings,
        *,
        seed: int,
        hold_out: bool,
        test: Path | None = None,
        private: Sequence[str] = (),
        folds: int | None = None,
    ) -> None:
        self._settings, target = settings, settings.required_target()
        if isinstance(path, pd.DataFrame):
            tables = dict([read_source(path, "the table", settings, [target])])
        else:
            tables = {str(path): _read(path, settings, private, is_test=False)}
        tests = {}
        if hold_out and test is not None:
            with suppress(NoRowsError):  # A client may have no test rows.
                tests[f"the test set ({test})"] = _read(test, settings, private, is_test=True)
        self._tables, self._has_test_file = tables | tests, test is not None
        self._target_cells = {where: table[target] for where, table in self._tables.items()}
        self._target = _read_own_target(target, self._target_cells, settings)
        self._features = read_features(self._tables, self._settings_for_own_columns())
        held = {header_key(name) for table in self._tables.values() for name in (*table, *private)}
        named = (*settings.ignore, *settings.categorical, *settings.numeric)
        self._absent = tuple(name for name in named if header_key(name) not in held)

        own, tested = labelled_rows(self._target, tables)
        for where in tests:
            check_test_has_rows(where, target, tested)
        asked = settings if hold_out else settings.model_copy(update={"latest": None, "explain_by": None})
        self._facts = read_row_facts(tables, tests, asked, self._target, self._features)
        self._splits = [(own, tested)] * (folds or 1)
        if hold_out and test is None:
            groups, dates = self._facts.groups, self._facts.dates
            held_out = hold_outs({"": own}, seed, folds=folds, groups=groups, dates=dates, sees_all=False)
            self._splits = [(kept[""], held[""]) for kept, held in held_out]
        self._own, (self._training, self._test) = own, self._splits[0]
        self._warn(tables, tests, tested)

    @property
    def n_test_rows(self) -> int:
        return len(self._test)

    @property
    def n_test_groups(self) -> int:
        """How many patients or customers the test rows are about. Without groups, each row is one."""
        groups = self._facts.groups
        return len(self._test) if groups is None else len(np.unique(groups[self._test]))

    def as_read(self) -> tuple[Variable, list[Variable], np.ndarray | None]:
        """Return the target, every other column, and each row's group. None of it may leave the site."""
        return self._target, [feature for feature, _ in self._features], self._facts.groups

    def encode_all(self, encoding: Encoding, edges: Sequence[float]) -> Samples:
        """Return all rows, whether they are held out or not, in the file's order and with their slices."""
        whole = copy(self)
        whole._training = whole._test = self._own
        return cast(Samples, whole.encode(encoding, edges)[1])

    def in_each_fold(self) -> list[Self]:
        tables = [copy(self) for _ in self._splits]
        for table, split in zip(tables, self._splits, strict=True):
            table._training, table._test = split
        return tables

    def describe(
        self, min_label_rows: int, share_label_counts: bool, share_groups: bool = False
    ) -> Description:
        """Summarise the table, naming only the labels that at least `min_label_rows` of its rows share."""
        own = next(iter(self._tables))
        if len(self._training) < min_label_rows:
            raise InputError(
                f"{own} has {len(self._training)} training rows, and a summary of fewer than "
                f"{min_label_rows} would give them away. Add rows, or lower that minimum."
            )
        settings = self._settings
        describer = Describer(self._training, max(1, min_label_rows), share_label_counts, settings.decimal)
        target = describer.target(self._target, self._target_cells, settings.task)
        tells_mean = bool(target.numbers and target.numbers.moments)
        return Description(
            n_rows=len(self._training),
            n_test_rows=self.n_test_rows,
            has_test_file=self._has_test_file,
            min_label_rows=min_label_rows,
            n_unlabelled_rows=int(self._target.missing.sum()),
            target=target,
            columns=tuple(describer.feature(each, parts) for each, parts in self._features if own in parts),
            absent=self._absent,
            has_extreme_targets=tells_mean and are_drowned(self._target.values[self._training]),
            groups=self._listed_groups() if share_groups and settings.latest else None,
        )

    def encode(self, encoding: Encoding, edges: Sequence[float] = ()) -> tuple[Samples, Samples | None]:
        """Return the training rows, and the test rows if there are any. `edges` are those of their slices."""
        encoded, start, settings = [], 0, self._settings
        for where, table in self._tables.items():
            samples, rows = encode_rows(where, table, encoding, settings.decimal, settings.encoder)
            described = np.flatnonzero(~self._target.missing[start : start + len(table)])
            if len(disputed := np.setxor1d(rows, described)):
                raise InputError(
                    f"The target in row {table.index[disputed[0]]} of {where} may be a class or missing. "
                    "Empty such cells, or rename the class at every client."
                )
            groups = None if self._facts.groups is None else self._facts.groups[start + rows]
            encoded.append((replace(samples, groups=groups, origins=start + rows), rows))
            start += len(table)
        own, rows = encoded[0]
        if not len(self._test):
            return own, None
        if len(encoded) > 1:
            test = encoded[1][0]
        else:
            own, test = (own.take(np.searchsorted(rows, part)) for part in (self._training, self._test))
        if (explained := self._facts.explained) is not None:
            test = replace(test, slices=shared_slices(explained, self._test, encoding, edges))
        return own, test

    def parted_ids(self) -> dict[str, int]:
        """Return, by column of IDs or groups, how many test rows share their value with a training row."""
        if (groups := self._facts.groups) is not None:
            shared = count_parted(groups, self._training, self._test)
            return {str(self._settings.group): shared} if shared else {}
        return count_parted_ids(self._facts.ids, [self._own], self._training, self._test)

    def explains_by_an_id(self) -> bool:
        """Say whether the names of the slices could be those of patients or customers."""
        if (explained := self._facts.explained) is None:
            return False
        ids = [feature.name for feature, _ in self._features if feature.reason in (ID_NUMBERS, FREE_TEXT)]
        keys = map(header_key, [*ids, self._settings.group or ""])
        return header_key(explained.name) in keys or may_name_a_person(explained.name)

    def _listed_groups(self) -> tuple[int, ...] | None:
        if self._facts.groups is None:
            return None
        groups = np.unique(self._facts.groups[self._own])
        named = groups[groups >= 0]  # A row with an empty cell belongs with no other.
        return tuple(named.tolist()) if len(named) <= MOST_GROUPS else None

    def _settings_for_own_columns(self) -> TableSettings:
        """Leave out the columns that the settings name and only other clients may have."""
        held = {header_key(name) for table in self._tables.values() for name in table}
        changes: dict[str, object] = {
            role: tuple(name for name in getattr(self._settings, role) if header_key(name) in held)
            for role in ("ignore", "categorical", "numeric")
        }
        if header_key(self._settings.client_column or "") not in held:
            changes["client_column"] = None
        return self._settings.model_copy(update=changes)

    def _warn(self, tables: Tables, tests: Tables, tested: np.ndarray) -> None:
        target, settings, own = self._target, self._settings, self._own
        distinct = np.unique(target.values[own])
        if target.levels or not are_amounts(len(distinct), not (distinct % 1).any(), None):
            # Only the server, which hears from every client, can guess the task.
            settings = settings.model_copy(update={"task": "multiclass"})
        # The server decides which columns are left out, and says so once.
        features = tuple(feature for feature, _ in self._features if feature.kind != "ignored")
        table = Table(features, target, settings.task or "regression", own, test=tested if tests else None)
        warn_about_table(table, settings, tables, tests)


def _read(path: Path, settings: TableSettings, private: Sequence[str], is_test: bool) -> pd.DataFrame:
    path, target, hidden = path.expanduser(), settings.required_target(), set(map(header_key, private))
    if header_key(target) in hidden:
        raise InputError(f"The target {target!r} cannot be private. Choose another target, or share it.")
    cells = read_path(path, settings, [target])
    titles = [spell(title) for title in cells.columns]
    keys = list(map(header_key, titles))
    for name in private:
        if header_key(name) not in keys and not is_test:  # A mistyped name would leave its column exposed.
            raise InputError(f"{path} has no column {name!r} to keep private. {suggest(name, titles)}")
    shared = cells.loc[:, [key not in hidden for key in keys]]
    return tidy_cells(shared, str(path), settings, [target], path.parent)


def _read_own_target(name: str, parts: CellsByTable, settings: TableSettings) -> Variable:
    """Read the target as numbers or as words. Whether numbers are classes depends on the other clients."""
    check_no_errors(parts, ERRORS_IN_TARGET)
    numbers = numbers_of(parts, settings.decimal)
    if settings.task == "regression" or is_numeric(numbers, labels=settings.task is not None):
        target = Variable(name, "number", joined(numbers, STRAY_IN_TARGET))
        if settings.task == "regression" or not target.missing.all():
            return target
    words = read_words(name, parts)
    # A client with a single class may hold nothing but the - of + and -.
    return words if words.levels else read_words(name, parts, minus_is_label=True)
