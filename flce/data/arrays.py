"""A federation of arrays or torch Datasets that users have prepared themselves."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, get_args

import numpy as np
import pandas as pd

from flce.core.errors import InputError, choose
from flce.core.tasks import Task
from flce.data.cells import read_numbers
from flce.data.columns import read_target
from flce.data.encoding import moments
from flce.data.federation import Federation, Samples, Weighting
from flce.data.limits import MAX_CLASSES, check_client_count, check_encoded
from flce.data.outliers import warn_of_outliers
from flce.data.settings import TableSettings
from flce.data.splits import check_weighting_applies, with_hold_out, with_test_parts
from flce.data.tables import check_test_owners
from flce.data.task_guess import contradicts, warn_of_guessed_task


def load_arrays(
    clients: Mapping[str, Any],
    *,
    test: Any = None,
    weighting: Weighting | None = None,
    task: Task | None = None,
    hold_out: bool = True,
    seed: int = 0,
) -> Federation:
    """Make a federation from each client's `(features, targets)`, or Dataset of such pairs.

    Features may have any shape, and are used as they are, in float32; DataFrames are matched by column name.
    Integer targets from 0 up are class numbers, other labels are numbered in sorted order, and regression
    targets are standardised. Without `test`, a tenth of each client's rows is held out, unless `hold_out` is
    false. Whole numbers may be classes or amounts: where that is in doubt, you are asked for `task`.

    Clients hold their own test rows if `test` maps their names to such pairs, or if there is a `weighting`:
    "rows" counts every test row alike, and "site" every client.
    """
    TableSettings.parse({"task": task})
    if weighting is not None:
        choose("weighting", weighting, dict.fromkeys(get_args(Weighting)))
    if not isinstance(clients, Mapping) or len({str(name) for name in clients}) < max(1, len(clients)):
        raise InputError("Give the clients as a mapping from distinct names to (features, targets).")
    check_client_count(len(clients))
    sources = {f"client {str(name)!r}": source for name, source in clients.items()}
    check_weighting_applies(weighting, has_test=hold_out or test is not None)
    if isinstance(test, Mapping):
        if len({str(name) for name in test}) < max(1, len(test)):
            raise InputError("Give the test sets as a mapping from distinct clients to (features, targets).")
        check_test_owners(map(str, test), set(map(str, clients)))
        sources |= {f"the test set of client {str(name)!r}": source for name, source in test.items()}
    elif test is not None:
        if weighting is not None:
            raise InputError(
                "A weighting needs to know whose each test row is. Give test= as a mapping by client."
            )
        sources["the test set"] = test
    pairs = {where: _read_pair(source, where) for where, source in _same_columns(sources).items()}
    first, shape = next((where, features.shape[1:]) for where, (features, _) in pairs.items())
    for where, (features, _) in pairs.items():
        if features.shape[1:] != shape:
            raise InputError(
                f"Rows of {where} have shape {features.shape[1:]}, but those of {first} {shape}."
            )
    is_guess = task is None
    targets, task, classes = _read_targets({where: targets for where, (_, targets) in pairs.items()}, task)
    given = np.concatenate([part for _, part in pairs.values()])
    if is_guess:
        _check_guess(given, task)
    _warn_of_outliers(pairs, given)
    scale = 1.0
    if task == "regression":
        mean, scale = moments(targets[: len(clients)], "The target")
        targets = [((part - mean) / scale).astype(np.float32) for part in targets]
    samples = [Samples(features, part) for (features, _), part in zip(pairs.values(), targets, strict=True)]
    federation = Federation(dict(zip(map(str, clients), samples, strict=False)), None, task, classes, scale)
    if isinstance(test, Mapping):
        held = dict(zip(map(str, test), samples[len(clients) :], strict=True))
        return with_test_parts(federation, held, weighting or "rows")
    if test is not None:
        return replace(federation, test=samples[-1])
    return with_hold_out(federation, seed, weighting=weighting) if hold_out else federation


def _check_guess(targets: np.ndarray, task: Task) -> None:
    if targets.dtype.kind in "iu" and contradicts(targets, task):
        raise InputError(
            f"The targets are whole numbers from {targets.min()} to {targets.max()}, which may be classes or "
            "amounts. Say which with task='multiclass' or task='regression'."
        )
    if not np.isnan(numbers := read_numbers(pd.Series(targets)).values).any():
        warn_of_guessed_task("The target", numbers, task, "task={task!r}")


def _warn_of_outliers(pairs: Mapping[str, tuple[np.ndarray, np.ndarray]], targets: np.ndarray) -> None:
    """Look at the targets, and at the features if they are a table's columns rather than images."""
    parts = [features for features, _ in pairs.values()]
    starts = np.cumsum([0, *map(len, parts)])

    def place(position: int) -> str:
        part = int(np.searchsorted(starts, position, side="right")) - 1
        return f"row {position - starts[part]} of {list(pairs)[part]}"

    def columns() -> Iterator[tuple[str, np.ndarray]]:
        yield "The target", read_numbers(pd.Series(targets)).values
        for i in range(parts[0].shape[1] if parts[0].ndim == 2 else 0):
            yield f"Feature {i}", np.concatenate([part[:, i] for part in parts])

    remedy = "If it stands for missing, fill it in, remove the row, or use load_table with missing={value}."
    warn_of_outliers(columns(), place, remedy)


def _same_columns(sources: dict[str, Any]) -> dict[str, Any]:
    """Give features that are DataFrames the first one's order of columns."""
    frames = {
        where: source[0]
        for where, source in sources.items()
        if isinstance(source, tuple | list) and len(source) == 2 and isinstance(source[0], pd.DataFrame)
    }
    first = next(iter(frames), "")
    for where, frame in frames.items():
        columns = frames[first].columns
        for name in columns.symmetric_difference(frame.columns, sort=False)[:1]:
            raise InputError(f"Only one of {first} and {where} has a column {name!r}. Name them alike.")
        if not frame.columns.equals(columns):
            sources = sources | {where: (frame[columns], sources[where][1])}
    return sources


def _read_pair(source: Any, where: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        if isinstance(source, tuple) or (isinstance(source, list) and _is_pair(source)):
            features, targets = map(_array, source)
        else:
            features, targets = _read_dataset(source)
        check_encoded(len(features), features[:1].size)
        features = np.array(features[:, None] if features.ndim == 1 else features, np.float32, order="C")
    except InputError:
        raise
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"Cannot read {where}: {error}. Give numeric (features, targets), or a Dataset of such pairs; "
            "load_table encodes text."
        ) from error
    if not features.size or targets.shape not in ((len(features),), (len(features), 1)):
        raise InputError(
            f"The features of {where} have shape {features.shape} and its targets {targets.shape}. "
            "Give at least one row, and one target for each."
        )
    if not np.isfinite(features).all():
        raise InputError(f"The features of {where} hold NaN or infinity. Fill them in, or use load_table.")
    return features, targets.ravel()


def _is_pair(source: list[Any]) -> bool:
    """Tell [features, targets] from a list of two (row, target) items."""
    return len(source) == 2 and not isinstance(source[0], tuple)


def _read_dataset(dataset: Any) -> tuple[np.ndarray, np.ndarray]:
    indexed = hasattr(dataset, "__len__")
    features, targets = [], []
    for row, target in (dataset[i] for i in range(len(dataset))) if indexed else dataset:
        features.append(_array(row))
        targets.append(_array(target))
        check_encoded(len(dataset) if indexed else len(features), features[0].size)
    return np.array(features), np.array(targets)


def _array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _read_targets(
    parts: Mapping[str, np.ndarray], task: Task | None
) -> tuple[list[np.ndarray], Task, tuple[str, ...]]:
    pooled = np.concatenate(list(parts.values()))
    bounds = np.cumsum([len(part) for part in parts.values()])[:-1]
    # Users' own models expect class k at output k, even if some class is absent.
    numbered = pooled.dtype.kind in "iu" and pooled.min() >= 0 and pooled.max() < MAX_CLASSES
    if numbered and task in (None, "multiclass") and pooled.max() > max(1, pooled.min()):
        count = int(pooled.max()) + 1
        if task or (pooled.min() == 0 and len(np.unique(pooled)) > max(2, count / 2)):
            return np.split(pooled.astype(np.int64), bounds), "multiclass", tuple(map(str, range(count)))
    target, task = read_target(
        "targets", {where: pd.Series(y, name="targets") for where, y in parts.items()}, task
    )
    for where, missing in zip(parts, np.split(target.missing, bounds), strict=True):
        if missing.any():
            raise InputError(f"Row {missing.argmax()} of {where} has no target. Label or remove it.")
    return np.split(target.values, bounds), task, target.levels
