"""Users' arrays as columns, so that their clients are compared as those of tables are."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from flce.core.tasks import METRICS
from flce.data.arrays.rows import Scanned
from flce.data.columns.comparison import check_sites_agree, pooled_column
from flce.data.columns.inference import Variable
from flce.data.columns.outliers import check_outliers, locate_row
from flce.data.federation import Federation
from flce.data.read.cells import read_numbers
from flce.data.settings import TableSettings

AS_IS = "If that is meant, pass as_is=True."


def compare_arrays(
    scanned: Mapping[str, Scanned],
    federation: Federation,
    targets: Sequence[np.ndarray],
    titles: Sequence[str] | None,
    *,
    says_multiclass: bool,
) -> None:
    """`targets` are encoded, as `federation` describes them. `titles` are those of a DataFrame's columns."""
    parts = dict(zip(scanned, targets, strict=True))
    bounds = np.cumsum([len(part) for part in targets])
    sites = dict(zip(scanned, np.split(np.arange(bounds[-1]), bounds[:-1]), strict=True))

    def place(row: int) -> str:
        where, position = locate_row(row, parts)
        return f"row {position} of {where}"

    remedy, described = f"If it stands for missing, fill it in or remove the row. {AS_IS}", []
    if federation.task in METRICS:
        given = read_numbers(pd.Series(np.hstack([rows.targets.ravel() for rows in scanned.values()])))
        check_outliers("targets", given.values, place, is_target=True, remedy=remedy)
        kind = "category" if federation.classes else "number"
        target = Variable("targets", kind, np.concatenate(targets), federation.classes)
        described.append(pooled_column(target, sites, is_target=True))
    for column in _columns([rows.features for rows in scanned.values()], titles):
        check_outliers(column.name, column.values, place, is_target=False, remedy=remedy)
        described.append(pooled_column(column, sites, is_target=False))
    settings = TableSettings(task="multiclass" if says_multiclass else None)
    check_sites_agree(described, settings, f"Write them alike. {AS_IS}")


def _columns(features: Sequence[Any], titles: Sequence[str] | None) -> list[Variable]:
    """Features that are no table, such as images, count as one column. Token ids count as none."""
    if not all(isinstance(part, np.ndarray) for part in features):
        return []
    are_whole = features[0].dtype.kind != "f"
    if features[0].ndim != 2:
        deviations = (part.reshape(len(part), -1).std(axis=1) for part in features)
        return [] if are_whole else [Variable("deviation in a row", "number", np.concatenate([*deviations]))]
    if len({part.shape[1] for part in features}) > 1 or (are_whole and not titles and _are_ids(features)):
        return []
    return [
        Variable(title, "number", np.concatenate([part[:, i] for part in features]).astype(float))
        for i, title in enumerate(titles or (f"feature {i}" for i in range(features[0].shape[1])))
    ]


def _are_ids(features: Sequence[np.ndarray]) -> bool:
    """All positions of a text draw on one vocabulary, but a table's columns have ranges of their own."""
    lowest = np.min([part.min(axis=0) for part in features], axis=0)
    highest = np.max([part.max(axis=0) for part in features], axis=0)
    varied = highest[highest > lowest]
    return bool(lowest.min() >= 0 and (not len(varied) or np.median(varied) >= 0.6 * varied.max()))
