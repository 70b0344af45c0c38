"""What a model with scikit-learn's interface is given: the user's own table, or flce's encoding of it."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.text import listed
from flce.data.originals import UserColumns
from flce.evaluators.fitted.fitter import Fitter, Problem, StackedRows, TableRows
from flce.models.scikit import parameters

TRIED_ROWS = 300
_ABOUT_COLUMNS = (
    *("monotone_constraints", "monotonic_cst", "interaction_constraints", "interaction_cst", "transformers"),
    *(
        "categorical_feature",
        "categorical_features",
        "categorical_column",
        "feature_types",
        "feature_weights",
    ),
)
log = logging.getLogger("flce")


def as_the_user_gave(rows: StackedRows, columns: UserColumns, fitter: Fitter, estimator: Any) -> StackedRows:
    """Return the same rows from the user's table, unless the model fails on every form of that table.

    A model whose settings speak of columns never gets encoded ones, since those would be other columns.
    """
    if any(part.origins is None for part in (*rows.members.values(), *rows.tests)):
        return rows  # A simulated attack has made rows up.
    name, chosen = type(estimator).__name__, list(_chosen_columns(estimator))
    if columns.left_out and any(isinstance(each, int | np.integer | slice) for each in chosen):
        raise InputError(
            f"{name} takes columns by their position, so flce cannot leave out "
            f"{listed([*columns.left_out], 4)} by itself. Pass each to --ignore, or keep it with --numeric."
        )
    forms = [TableRows(rows.members, rows.tests, frame) for frame in _forms(columns)]
    if any(map(callable, chosen)):  # A selector is content with finding no column, so it is offered all.
        forms.insert(0, TableRows(rows.members, rows.tests, columns.frame))
    if len(forms) == 1 and not (columns.categorical or forms[0].frame.isna().any(axis=None)):
        return forms[0]  # It is all numbers, so any failure is the model's own.
    errors = []
    for form in forms:
        try:
            with fitter.on_one_thread(), warnings.catch_warnings(action="ignore"):
                fitter.outputs(_small_problem(form, () if chosen else columns.categorical))
        except InputError as error:
            errors.append(error)
        else:
            return form
    if chosen:
        raise errors[0]
    log.info("%s does not take the table as it is, so it gets standardised and one-hot columns.", name)
    return rows


def _forms(columns: UserColumns) -> Iterator[pd.DataFrame]:
    """Yield the features as they are, then with words as categories, and then with the columns left out."""
    features = columns.frame.drop(columns=[*columns.left_out])
    yield features
    if words := [name for name, cells in features.items() if cells.dtype.kind not in "iufb"]:
        yield features.astype(dict.fromkeys(words, "category"))
    if columns.left_out and columns.frame[[*columns.left_out]].notna().any(axis=None):
        yield columns.frame


def _small_problem(rows: TableRows, categorical: Sequence[str]) -> Problem:
    """Take rows from all over the table, with some of each class and each column's first gap.

    Codes that are `categorical` become words, so that a model fails if it would take them for amounts.
    """
    parts = [*rows.members.values(), *rows.tests]
    origins, targets = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("origins", "targets")
    )
    gaps = rows.frame.isna().to_numpy()[origins].argmax(axis=0)
    firsts = pd.Series(targets).groupby(targets).head(10).index[: 3 * TRIED_ROWS]
    words = {name: rows.frame[name].cat.rename_categories("code {}".format) for name in categorical}
    spread = np.arange(0, len(origins), len(origins) // TRIED_ROWS + 1)
    taken = np.unique(np.concatenate([spread, gaps, firsts]))
    sample = replace(parts[0], origins=origins[taken], targets=targets[taken])
    return TableRows({"": sample}, [sample], rows.frame.assign(**words)).problem(np.ones(1, bool))


def _chosen_columns(estimator: Any) -> Iterator[Any]:
    """Yield the names, positions and selectors by which a model's settings speak of columns."""
    for key, value in parameters(estimator).items():
        if (name := key.rpartition("__")[2]) in _ABOUT_COLUMNS and value is not None:
            if name == "transformers":
                value = [columns for _, _, columns in value]
            elif isinstance(value, str):  # XGBoost also takes "(1, 0)".
                value = [0] if value[:1] in "([" else []
            yield from _flattened(value)


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | set | dict | np.ndarray | pd.Index):
        for item in value:
            yield from _flattened(item)
    else:
        yield value
