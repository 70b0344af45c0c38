"""From a table's columns to float32 rows: z-scores and one-hot categories, fitted on the clients' rows."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from flce.core.errors import InputError
from flce.core.tasks import Task
from flce.data.columns import Variable
from flce.data.federation import Column, Federation, Samples, Weighting
from flce.data.limits import MAX_WIDTH, check_encoded
from flce.data.row_facts import RowFacts
from flce.data.splits import with_test_parts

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
    """The positions of the test files' rows."""
    client_tests: Mapping[str, np.ndarray] | None = None
    """Those rows by client, if the clients hold them."""
    facts: RowFacts = field(default_factory=RowFacts)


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


@dataclass(frozen=True, eq=False)
class NumberEncoder:
    """A z-score. A missing value becomes the mean, with a 1 in a second feature."""

    column: Column
    mean: float
    deviation: float

    @classmethod
    def fit(cls, name: str, mean: float, deviation: float, missing: int) -> "NumberEncoder":
        detail = f"mean {mean:.4g}, deviation {deviation:.4g}"
        return cls(Column(name, "number", 1 + bool(missing), missing, detail), mean, deviation)

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        scores = (values - self.mean) / self.deviation
        missing = np.isnan(scores)
        if (np.abs(scores) > 1e30).any():
            raise InputError(
                f"The test set's {self.column.name!r} is far beyond the clients' values. Correct it."
            )
        out[:, 0] = np.where(missing, 0, scores)
        if self.column.width == 2:
            out[:, 1] = missing


@dataclass(frozen=True, eq=False)
class CategoryEncoder:
    """A feature per level that clients hold, missing included. Other levels become all zeros."""

    column: Column
    positions: np.ndarray
    """The feature of each level, or -1 for none. The last entry, which code -1 indexes, is for missing."""

    @classmethod
    def fit(cls, variable: Variable, trained: np.ndarray, tested: np.ndarray) -> "CategoryEncoder":
        """`trained` and `tested` count the rows of each of the variable's levels, and last the missing."""
        levels, held = np.array([*variable.levels, "(missing)"], dtype=object), trained > 0
        positions = np.where(held, held.cumsum() - 1, -1)
        detail = _listed(levels[held].tolist())
        labels, rows = int(held[:-1].sum()), int(trained.sum())
        if labels > MANY_LABELS and labels * rows > MANY_VALUES and not variable.keeps_all_levels:
            positions = _group_rare_labels(trained)
            detail = f"the {KEPT_LABELS} commonest of {labels:,} labels, and one feature for the others"
            log.warning(
                "Column %r has %s labels, too many for a feature each. The %d commonest keep theirs, and the "
                "others share one. Pass the column to --ignore if it is an ID, or to --categorical to keep "
                "every label, which takes %.1f GB.",
                *(variable.name, f"{labels:,}", KEPT_LABELS, 4e-9 * labels * (rows + tested.sum())),
            )
        if (untrained := (tested > 0) & ~held).any():
            detail += f"; only in the test set: {_listed(levels[untrained].tolist())}"
        return cls(
            Column(variable.name, "category", int(positions.max()) + 1, int(trained[-1]), detail), positions
        )

    def write(self, codes: np.ndarray, out: np.ndarray) -> None:
        positions = self.positions[codes]
        known = np.flatnonzero(positions >= 0)
        out[known, positions[known]] = 1


Encoder = NumberEncoder | CategoryEncoder


def _group_rare_labels(counts: np.ndarray) -> np.ndarray:
    """Lay the features out as: the commonest labels, all other labels, then missing."""
    positions = np.where(counts > 0, KEPT_LABELS, -1)
    positions[np.argsort(-counts[:-1], kind="stable")[:KEPT_LABELS]] = np.arange(KEPT_LABELS)
    if counts[-1]:
        positions[-1] = KEPT_LABELS + 1
    return positions


def count_levels(variable: Variable, rows: np.ndarray) -> np.ndarray:
    """Count the rows that hold each level, and last those in which it is missing."""
    return np.roll(np.bincount(variable.values[rows] + 1, minlength=len(variable.levels) + 1), -1)


def _fit_number(variable: Variable, rows: np.ndarray, bounds: np.ndarray) -> NumberEncoder:
    values = variable.values[rows]
    mean, deviation = moments(np.split(values, bounds), f"Column {variable.name!r}")
    return NumberEncoder.fit(variable.name, mean, deviation, int(np.isnan(values).sum()))


def encode(
    table: Table,
    clients: Mapping[str, np.ndarray],
    tests: Mapping[str, np.ndarray],
    weighting: Weighting | None,
    slices: np.ndarray | None = None,
) -> Federation:
    """Encode the clients' rows and the parts of the test set, with statistics of the clients' rows alone.

    With a `weighting`, each part of the test set stays with the client that its key names. `slices` names
    the slice of each of the table's rows that is tested.
    """
    parts = [*clients.values(), *tests.values()]
    rows, bounds = np.concatenate(parts), np.cumsum([len(part) for part in parts])
    train, test = np.split(rows, [bounds[len(clients) - 1]])
    # A partition moves no row in or out of the pool, so it must not move the statistics either.
    fitted, pieces = (train, bounds[: len(clients) - 1]) if table.clients else (np.sort(train), bounds[:0])
    used = [variable for variable in table.features if variable.kind != "ignored"]
    encoders: list[Encoder] = [
        _fit_number(variable, fitted, pieces)
        if variable.kind == "number"
        else CategoryEncoder.fit(variable, count_levels(variable, train), count_levels(variable, test))
        for variable in used
    ]
    features = encode_features(encoders, [variable.values for variable in used], rows)
    name, targets, scale = table.target.name, table.target.values[rows], 1.0
    if targets[: len(train)].min() == targets[: len(train)].max():
        raise constant_target(name)
    if table.task == "regression":
        mean, scale = moments(np.split(table.target.values[fitted], pieces), f"The target {name!r}")
        targets = ((targets - mean) / scale).astype(np.float32)
    samples = list(map(Samples, np.split(features, bounds[:-1]), np.split(targets, bounds[:-1])))
    if (groups := table.facts.groups) is not None:
        samples = [replace(own, groups=groups[part]) for own, part in zip(samples, parts, strict=True)]
    columns = (
        target_column(name, table.task, table.target.levels, int(table.target.missing.sum())),
        *(encoder.column for encoder in encoders),
        *(Column(v.name, "ignored", detail=v.reason) for v in table.features if v.kind == "ignored"),
    )
    encoded = dict(zip(clients, samples, strict=False))
    federation = Federation(encoded, None, table.task, table.target.levels, scale, columns=columns)
    held = dict(zip(tests, samples[len(clients) :], strict=True))
    if slices is not None:
        held = {name: replace(held[name], slices=slices[part]) for name, part in tests.items()}
    return with_test_parts(federation, held, weighting) if held else federation


def constant_target(name: str) -> InputError:
    return InputError(f"The clients' rows hold only one value of the target {name!r}. Give them more rows.")


def checked_width(columns: Sequence[Column]) -> int:
    """Return the number of features that the columns become."""
    width = sum(column.width for column in columns)
    if width > MAX_WIDTH:
        widest = max(columns, key=lambda column: column.width)
        raise InputError(
            f"The columns become {width:,} features, {widest.width:,} of them from {widest.name!r}; the "
            f"limit is {MAX_WIDTH:,}. Group its values, or pass it to --ignore."
        )
    return width


def encode_features(
    encoders: Sequence[Encoder], columns: Sequence[np.ndarray], rows: np.ndarray
) -> np.ndarray:
    """Encode some rows of the columns, each of which has its encoder."""
    width = checked_width([encoder.column for encoder in encoders])
    check_encoded(len(rows), width)
    ends = np.cumsum([encoder.column.width for encoder in encoders])
    features = np.zeros((len(rows), width), np.float32)
    step = max(1024, _BLOCK // width)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        for encoder, values, end in zip(encoders, columns, ends, strict=True):
            encoder.write(values[rows[block]], features[block, end - encoder.column.width : end])
    return features


def target_column(name: str, task: Task, classes: Sequence[str], missing: int) -> Column:
    if task == "binary":
        detail = f"binary: {classes[0]}, {classes[1]} (positive)"
    else:
        detail = f"multiclass, {len(classes)} classes: {_listed(classes)}" if classes else "regression"
    return Column(name, "target", 0, missing, detail)


def _listed(levels: Sequence[str]) -> str:
    return ", ".join(levels[:4]) + (f" and {len(levels) - 4:,} more" if len(levels) > 4 else "")
