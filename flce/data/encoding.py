"""From a table's columns to float32 rows: z-scores and one-hot categories, fitted on the clients' rows."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flce.core.errors import InputError
from flce.core.tasks import Task
from flce.data.columns import Variable
from flce.data.federation import Column, Federation, Samples
from flce.data.limits import MAX_WIDTH, check_encoded
from flce.data.splits import pool

_BLOCK = 1 << 20
"""Values encoded at a time: a block that stays in cache while its columns are written one by one."""
MANY_LABELS, MANY_VALUES = 1_000, 100_000_000
"""A column is too large to encode in full if it exceeds both: in labels, and in labels times rows."""
KEPT_LABELS = 100
"""Of such a column, this many of the commonest labels get a feature each, and the others share one."""

log = logging.getLogger("flce")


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
    """The positions of the test file's rows."""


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


class _Number:
    """A z-score. A missing value becomes the mean, with a 1 in a second feature."""

    def __init__(self, variable: Variable, rows: np.ndarray, bounds: np.ndarray) -> None:
        self.values = variable.values
        values = self.values[rows]
        self.mean, self.deviation = moments(np.split(values, bounds), f"Column {variable.name!r}")
        missing = int(np.isnan(values).sum())
        detail = f"mean {self.mean:.4g}, deviation {self.deviation:.4g}"
        self.column = Column(variable.name, "number", 1 + bool(missing), missing, detail)

    def write(self, rows: np.ndarray, out: np.ndarray) -> None:
        scores = (self.values[rows] - self.mean) / self.deviation
        missing = np.isnan(scores)
        if (np.abs(scores) > 1e30).any():
            raise InputError(
                f"The test set's {self.column.name!r} is far beyond the clients' values. Correct it."
            )
        out[:, 0] = np.where(missing, 0, scores)
        if self.column.width == 2:
            out[:, 1] = missing


class _Category:
    """A feature per level that clients hold, missing included. Other levels become all zeros."""

    def __init__(self, variable: Variable, rows: np.ndarray, test: np.ndarray) -> None:
        self.codes = variable.values
        levels = np.array([*variable.levels, "(missing)"], dtype=object)  # Code -1 indexes the last.
        held, tested = np.zeros((2, len(levels)), bool)
        held[self.codes[rows]] = tested[self.codes[test]] = True
        self.positions = np.where(held, held.cumsum() - 1, -1)
        detail = _listed(levels[held].tolist())
        labels = int(held[:-1].sum())
        if labels > MANY_LABELS and labels * len(rows) > MANY_VALUES and not variable.keeps_all_levels:
            self._group_rare_labels(rows)
            detail = f"the {KEPT_LABELS} commonest of {labels:,} labels, and one feature for the others"
            log.warning(
                "Column %r has %s labels, too many for a feature each. The %d commonest keep theirs, and the "
                "others share one. Pass the column to --ignore if it is an ID, or to --categorical to keep "
                "every label, which takes %.1f GB.",
                *(variable.name, f"{labels:,}", KEPT_LABELS, 4e-9 * labels * (len(rows) + len(test))),
            )
        if (tested & ~held).any():
            detail += f"; only in the test set: {_listed(levels[tested & ~held].tolist())}"
        width, missing = int(self.positions.max()) + 1, int(np.sum(self.codes[rows] < 0))
        self.column = Column(variable.name, "category", width, missing, detail)

    def _group_rare_labels(self, rows: np.ndarray) -> None:
        """Lay the features out as: the commonest labels, all other labels, then missing."""
        codes = self.codes[rows]
        commonest = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:KEPT_LABELS]
        self.positions = np.where(self.positions >= 0, KEPT_LABELS, -1)
        self.positions[commonest] = np.arange(KEPT_LABELS)
        if (codes < 0).any():
            self.positions[-1] = KEPT_LABELS + 1

    def write(self, rows: np.ndarray, out: np.ndarray) -> None:
        positions = self.positions[self.codes[rows]]
        known = np.flatnonzero(positions >= 0)
        out[known, positions[known]] = 1


def encode(table: Table, clients: Mapping[str, np.ndarray], tests: Sequence[np.ndarray]) -> Federation:
    """Encode the clients' rows and the parts of the test set, with statistics of the clients' rows alone."""
    parts = [*clients.values(), *tests]
    rows, bounds = np.concatenate(parts), np.cumsum([len(part) for part in parts])
    train, test = np.split(rows, [bounds[len(clients) - 1]])
    # A partition moves no row in or out of the pool, so it must not move the statistics either.
    fitted, pieces = (train, bounds[: len(clients) - 1]) if table.clients else (np.sort(train), bounds[:0])
    encoders = [
        _Number(variable, fitted, pieces) if variable.kind == "number" else _Category(variable, train, test)
        for variable in table.features
        if variable.kind != "ignored"
    ]
    features = _features(encoders, rows)
    name, targets, scale = table.target.name, table.target.values[rows], 1.0
    if targets[: len(train)].min() == targets[: len(train)].max():
        raise InputError(
            f"The clients' rows hold only one value of the target {name!r}. Give them more rows."
        )
    if table.task == "regression":
        mean, scale = moments(np.split(table.target.values[fitted], pieces), f"The target {name!r}")
        targets = ((targets - mean) / scale).astype(np.float32)
    samples = list(map(Samples, np.split(features, bounds[:-1]), np.split(targets, bounds[:-1])))
    columns = (
        Column(name, "target", 0, int(table.target.missing.sum()), _target_detail(table)),
        *(encoder.column for encoder in encoders),
        *(Column(v.name, "ignored", detail=v.reason) for v in table.features if v.kind == "ignored"),
    )
    held = pool(samples[len(clients) :]) if tests else None
    encoded = dict(zip(clients, samples, strict=False))
    return Federation(encoded, held, table.task, table.target.levels, scale, columns=columns)


def _features(encoders: Sequence[_Number | _Category], rows: np.ndarray) -> np.ndarray:
    ends = np.cumsum([encoder.column.width for encoder in encoders])
    if ends[-1] > MAX_WIDTH:
        widest = max((encoder.column for encoder in encoders), key=lambda column: column.width)
        raise InputError(
            f"The columns become {ends[-1]:,} features, {widest.width:,} of them from {widest.name!r}; the "
            f"limit is {MAX_WIDTH:,}. Group its values, or pass it to --ignore."
        )
    check_encoded(len(rows), int(ends[-1]))
    features = np.zeros((len(rows), ends[-1]), np.float32)
    step = max(1024, _BLOCK // ends[-1])
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        for encoder, end in zip(encoders, ends, strict=True):
            encoder.write(rows[block], features[block, end - encoder.column.width : end])
    return features


def _target_detail(table: Table) -> str:
    levels = table.target.levels
    if table.task == "binary":
        return f"binary: {levels[0]}, {levels[1]} (positive)"
    return f"multiclass, {len(levels)} classes: {_listed(levels)}" if levels else "regression"


def _listed(levels: Sequence[str]) -> str:
    return ", ".join(levels[:4]) + (f" and {len(levels) - 4:,} more" if len(levels) > 4 else "")
