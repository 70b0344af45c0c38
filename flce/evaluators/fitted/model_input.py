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
from flce.data.federation import Samples
from flce.data.originals import UserColumns
from flce.evaluators.fitted.fitter import (
    CoalitionData,
    JoinedColumns,
    Problem,
    StackedRows,
    TableColumns,
    TableRows,
)
from flce.evaluators.fitted.scikit_fitter import ScikitFitter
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


def as_the_user_gave(
    data: CoalitionData, columns: UserColumns, fitter: ScikitFitter, model_digest: str
) -> CoalitionData:
    """Return the same data from the user's table, unless the model fails on every form of that table.

    The forms are tried once for each `model_digest`, so that all seeds and folds get the same one.
    """
    assert isinstance(data, StackedRows | JoinedColumns), "Clients hold either rows or columns."
    if isinstance(data, StackedRows):
        parts = [*data.members.values(), *data.tests]
    else:
        parts = [side[data.names[0]] for side in (data.members, data.tests)]
    if any(part.origins is None for part in parts):
        return data  # A simulated attack has made rows up.
    if model_digest not in columns.accepted:
        columns.accepted[model_digest] = _accepted_form(parts, columns, fitter)
    if (frame := columns.accepted[model_digest]) is None:
        name = type(fitter.estimator).__name__
        log.info("%s does not take the table as it is, so it gets standardised and one-hot columns.", name)
        return data
    if isinstance(data, StackedRows):
        return TableRows(data.members, data.tests, frame)
    holders = np.array([columns.holders[str(name)] for name in frame], object)
    speaks_of_columns = bool([*_chosen_columns(fitter.estimator)])
    return TableColumns(data.members, data.tests, frame, holders, keeps_width=speaks_of_columns)


def _accepted_form(
    parts: Sequence[Samples], columns: UserColumns, fitter: ScikitFitter
) -> pd.DataFrame | None:
    """A model whose settings speak of columns must accept one, since encoded columns would be other ones."""
    name, chosen = type(fitter.estimator).__name__, list(_chosen_columns(fitter.estimator))
    if columns.left_out and any(isinstance(each, int | np.integer | slice) for each in chosen):
        raise InputError(
            f"{name} takes columns by their position, so flce cannot leave out "
            f"{listed([*columns.left_out], 4)} by itself. Pass each to --ignore, or keep it with --numeric."
        )
    forms = list(_forms(columns))
    if any(map(callable, chosen)):  # A selector is content with finding no column, so it is offered all.
        forms.insert(0, columns.frame)
    if len(forms) == 1 and not (columns.categorical or forms[0].isna().any(axis=None)):
        return forms[0]  # It is all numbers, so any failure is the model's own.
    errors = []
    for form in forms:
        try:
            with fitter.on_one_thread(), warnings.catch_warnings(action="ignore"):
                fitter.outputs(_small_problem(parts, form, () if chosen else columns.categorical))
        except InputError as error:
            errors.append(error)
        else:
            return form
    if chosen:
        raise errors[0]
    return None


def _forms(columns: UserColumns) -> Iterator[pd.DataFrame]:
    """Yield the features as they are, then with words as categories, and then with the columns left out."""
    features = columns.frame.drop(columns=[*columns.left_out])
    yield features
    if words := [name for name, cells in features.items() if cells.dtype.kind not in "iufb"]:
        yield features.astype(dict.fromkeys(words, "category"))
    if columns.left_out and columns.frame[[*columns.left_out]].notna().any(axis=None):
        yield columns.frame


def _small_problem(parts: Sequence[Samples], frame: pd.DataFrame, categorical: Sequence[str]) -> Problem:
    """Take rows from all over the table, with some of each class and each column's first gap.

    Codes that are `categorical` become words, so that a model fails if it would take them for amounts.
    """
    origins, targets = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("origins", "targets")
    )
    gaps = frame.isna().to_numpy()[origins].argmax(axis=0)
    firsts = pd.Series(targets).groupby(targets).head(10).index[: 3 * TRIED_ROWS]
    words = {name: frame[name].cat.rename_categories("code {}".format) for name in categorical}
    spread = np.arange(0, len(origins), len(origins) // TRIED_ROWS + 1)
    taken = np.unique(np.concatenate([spread, gaps, firsts]))
    sample = replace(parts[0], origins=origins[taken], targets=targets[taken])
    return TableRows({"": sample}, [sample], frame.assign(**words)).problem(np.ones(1, bool))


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
