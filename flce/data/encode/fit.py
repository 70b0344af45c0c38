"""From a table's columns to float32 rows, with an encoding that is fitted on the clients' rows or given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flce.core.errors import InputError
from flce.core.tasks import Task
from flce.core.text import listed
from flce.data.columns.inference import Variable
from flce.data.columns.row_facts import RowFacts
from flce.data.encode.features import (
    checked_width,
    embedded_column,
    embedding_of,
    encode_features,
    fit_labels,
    fit_number,
)
from flce.data.encoding import Encoding, FeatureEncoding, SavedEncoding
from flce.data.federation import Federation, Samples, Weighting
from flce.data.originals import Originals, UserColumns
from flce.data.schema import Column
from flce.data.split.folds import with_test_parts
from flce.data.split.sampling import RowsByClient


@dataclass(frozen=True, eq=False)
class Table:
    """Parsed rows from one or more files. Nothing in it depends on the seed, so it is read once."""

    features: tuple[Variable, ...]
    target: Variable
    task: Task
    rows: np.ndarray
    """The positions of the rows that clients may hold."""
    clients: Mapping[str, np.ndarray] | None = None
    """Those rows by client, unless they are still to be partitioned."""
    test: np.ndarray | None = None
    """The positions of the test files' rows."""
    client_tests: Mapping[str, np.ndarray] | None = None
    """Those rows by client, if the clients hold them."""
    facts: RowFacts = field(default_factory=RowFacts)
    earlier: SavedEncoding | None = None
    """The encoding of an earlier period, if the columns were read as it says."""
    user_columns: UserColumns | None = None

    @property
    def used(self) -> list[Variable]:
        """The columns that become features."""
        return [variable for variable in self.features if variable.kind != "ignored"]


def moments(parts: Sequence[np.ndarray], name: str) -> tuple[float, float]:
    """Return the mean and deviation of the pooled parts, to the last bit the same in any order.

    NaNs are left out. A constant gets deviation 1, and so is encoded as zeros.
    """
    parts = [part for part in (part[~np.isnan(part)] for part in parts) if len(part)]
    count = sum(map(len, parts))
    low, high = min((p.min() for p in parts), default=0.0), max((p.max() for p in parts), default=0.0)
    if max(-low, high) > 1e100:
        raise InputError(f"{name} holds a number beyond 1e100. If it stands for missing, empty the cell.")
    if low == high:
        return float(low), 1.0
    mean = math.fsum(part.sum() for part in parts) / count
    return mean, math.sqrt(math.fsum(np.square(part - mean).sum() for part in parts) / count) or 1.0


def count_levels(variable: Variable, rows: np.ndarray) -> np.ndarray:
    """Count the rows that hold each level, and last those in which it is missing."""
    return np.roll(np.bincount(variable.values[rows] + 1, minlength=len(variable.levels) + 1), -1)


def fit_encoding(table: Table, clients: RowsByClient, tests: RowsByClient) -> Encoding:
    """Take means, deviations and labels from the clients' rows, never from the test set."""
    train, bounds = np.concatenate(list(clients.values())), np.cumsum(list(map(len, clients.values())))
    test = np.concatenate([train[:0], *tests.values()])
    # A partition moves no row in or out of the pool, so it must not move the statistics either.
    fitted, pieces = (train, bounds[:-1]) if table.clients else (np.sort(train), bounds[:0])

    def fit(variable: Variable) -> tuple[Column, FeatureEncoding]:
        if variable.kind == "number":
            values = variable.values[fitted]
            mean, deviation = moments(np.split(values, pieces), f"Column {variable.name!r}")
            return fit_number(variable.name, mean, deviation, int(np.isnan(values).sum()))
        if variable.embedder is not None:
            feature, missing = embedding_of(variable), int(variable.missing[train].sum())
            return embedded_column(variable.name, feature, variable.embedder.name, missing), feature
        return fit_labels(variable, count_levels(variable, train), count_levels(variable, test))

    columns, features = zip(*map(fit, table.used), strict=True)
    target = table.target
    mean, scale = 0.0, 1.0
    if table.task == "regression":
        mean, scale = moments(np.split(target.values[fitted], pieces), f"The target {target.name!r}")
    return Encoding(
        task=table.task,
        classes=target.levels,
        classes_are_codes=target.are_codes,
        target_mean=mean,
        target_scale=scale,
        time=table.facts.times and table.facts.times.name,
        width=checked_width(columns),
        columns=_columns(table, columns),
        features=features,
    )


def encode(
    table: Table,
    clients: RowsByClient,
    tests: RowsByClient,
    weighting: Weighting | None,
    slices: np.ndarray | None,
    encoding: Encoding,
) -> Federation:
    """Encode the clients' rows and the parts of the test set.

    With a `weighting`, each part of the test set stays with the client that its key names. `slices` names
    the slice of each of the table's rows that is tested.
    """
    parts = [*clients.values(), *tests.values()]
    rows, bounds = np.concatenate(parts), np.cumsum([len(part) for part in parts])
    targets = table.target.values[rows]
    if np.ptp(targets[: bounds[len(clients) - 1]]) == 0:
        raise constant_target(table.target.name)
    times = None if table.facts.times is None else table.facts.times.values[rows]
    features, targets = encode_features(encoding, table.used, rows), encoding.encode_targets(targets, times)
    samples = list(map(Samples, np.split(features, bounds[:-1]), np.split(targets, bounds[:-1])))
    groups = table.facts.groups
    samples = [
        replace(own, origins=part, groups=None if groups is None else groups[part])
        for own, part in zip(samples, parts, strict=True)
    ]
    amounts = table.target.values if table.task == "regression" else None
    federation = Federation(
        dict(zip(clients, samples, strict=False)),
        None,
        encoding.model_task,
        encoding.model_classes,
        encoding.target_scale,
        columns=_columns(table, [column for column, _ in encoding.used]),
        originals=Originals(table.user_columns, amounts),
        target_mean=encoding.target_mean,
    )
    held = dict(zip(tests, samples[len(clients) :], strict=True))
    if slices is not None:
        held = {name: replace(held[name], slices=slices[part]) for name, part in tests.items()}
    return with_test_parts(federation, held, weighting) if held else federation


def _columns(table: Table, used: Sequence[Column]) -> tuple[Column, ...]:
    target = table.target
    return (
        target_column(target.name, table.task, target.levels, int(target.missing.sum())),
        *used,
        *(Column(v.name, "ignored", detail=v.reason) for v in table.features if v.kind == "ignored"),
    )


def constant_target(name: str) -> InputError:
    return InputError(f"The clients' rows hold only one value of the target {name!r}. Give them more rows.")


def target_column(name: str, task: Task, classes: Sequence[str], missing: int) -> Column:
    if task == "binary":
        detail = f"binary: {classes[0]}, {classes[1]} (positive)"
    else:
        detail = f"multiclass, {len(classes)} classes: {listed(classes, 4)}" if classes else "regression"
    return Column(name, "target", 0, missing, detail)
