"""A federation of arrays, Datasets or DataLoaders that users have prepared themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_args

import numpy as np
import pandas as pd

from flce.core.errors import InputError, choose
from flce.core.tasks import ARRAY_METRICS, TASK_METRICS, AnyTask, Task
from flce.data.arrays.comparison import compare_arrays
from flce.data.arrays.rows import SURVIVAL_NAMES, Scanned, UserRows, is_dict_of_fields, scan_all
from flce.data.arrays.targets import check_survival_test, read_array_targets
from flce.data.columns.groups import read_groups
from flce.data.columns.inference import read_target
from flce.data.columns.task_guess import contradicts, warn_of_guessed_task
from flce.data.encode.fit import moments
from flce.data.federation import Federation, Samples, Weighting
from flce.data.intake import Intake
from flce.data.lazy import named_arrays, read_rows
from flce.data.limits import MAX_CLASSES, check_client_count
from flce.data.originals import Originals, UserColumns
from flce.data.read.cells import read_numbers
from flce.data.row_form import Key, RowForm
from flce.data.settings import HoldOutSettings
from flce.data.split.folds import with_test_parts
from flce.data.split.hold_out import check_weighting_applies, with_hold_out
from flce.data.tables.parse import check_test_owners


def load_arrays(
    clients: Mapping[str, Any],
    *,
    test: Any = None,
    weighting: Weighting | None = None,
    task: AnyTask | None = None,
    hold_out: bool = True,
    seed: int = 0,
    target: Key | Sequence[Key] | None = None,
    in_memory: bool | None = None,
    groups: Mapping[str, Any] | None = None,
    folds: int | None = None,
    as_is: bool = False,
) -> Federation:
    """Make a federation from each client's `(features, targets)`, dict of arrays, Dataset or DataLoader.

    Features may have any shape, and are used as they are: in float32, or in int64 if they are integers of
    more than 8 bits. DataFrames are matched by column name. Integer targets from 0 up are class numbers,
    other labels are numbered in sorted order, and regression targets are standardised. Where the targets
    leave the task in doubt, you are asked for `task`. `target` names the field or fields that hold them.

    Without `test`, a tenth of each client's rows is held out, unless `hold_out` is false. `folds` rotates
    that hold-out. `groups` gives, by client, an ID for each row: rows with the same ID stay on one side.

    Clients hold their own test rows if `test` maps their names to such rows, or if there is a `weighting`:
    "rows" counts every test row alike, and "site" every client.

    Features are held in memory if they fit, and else read a batch at a time. Set `in_memory` to choose.
    Clients that seem to write their features or labels in different ways are refused, unless `as_is`.
    """
    if task is not None:
        choose("task", task, TASK_METRICS)
    if weighting is not None:
        choose("weighting", weighting, dict.fromkeys(get_args(Weighting)))
    if not isinstance(clients, Mapping) or len({str(name) for name in clients}) < max(1, len(clients)):
        raise InputError("Give the clients as a mapping from distinct names to (features, targets).")
    check_client_count(len(clients))
    check_weighting_applies(weighting, has_test=hold_out or test is not None)
    HoldOutSettings.parse({"folds": folds})
    if folds and (test is not None or not hold_out):
        raise InputError("Folds rotate a hold-out that flce makes. Leave out test= and hold_out=False.")
    names = [str(name) for name in clients]
    sources = {f"client {name!r}": source for name, source in zip(names, clients.values(), strict=True)}
    by_client = isinstance(test, Mapping) and not is_dict_of_fields(test, target, names)
    sources |= _test_sources(test, names, weighting, by_client=by_client)
    sources = _same_columns(sources)
    opened = [UserRows(source, where, target) for where, source in sources.items()]
    scanned = dict(zip(sources, scan_all(opened, in_memory), strict=True))
    described, targets = _read_all_targets(scanned, opened[0].form, task, len(clients))
    samples = [Samples(rows.features, part) for rows, part in zip(scanned.values(), targets, strict=True)]
    frames = _frames(sources)
    if titles := next(([*map(str, frame)] for frame in frames.values()), None):
        intake = (described.intake or Intake()).model_copy(update={"titles": tuple(titles)})
        described = replace(described, intake=intake)
    if not as_is:
        compare_arrays(scanned, described, targets, titles, says_multiclass=task == "multiclass")
    if described.originals and len(frames) == len(sources):
        columns = UserColumns(partial(pd.concat, [*frames.values()], ignore_index=True))
        described = replace(described, originals=replace(described.originals, columns=columns))
        starts = np.cumsum([0, *map(len, samples)])
        samples = [
            replace(own, origins=at + np.arange(len(own))) for own, at in zip(samples, starts, strict=False)
        ]
    federation = replace(described, clients=_with_groups(dict(zip(names, samples, strict=False)), groups))
    if federation.task in ARRAY_METRICS.keys() - {"survival"} and (by_client or weighting):
        raise InputError(
            f"In a {federation.task} task, clients cannot keep their own test rows. Give one test set as "
            "test=, or leave out test= and weighting= to hold a tenth of the rows out."
        )
    if by_client:
        held = dict(zip(map(str, test), samples[len(clients) :], strict=True))
        return with_test_parts(federation, held, weighting or "rows")
    if test is not None:
        federation = replace(federation, test=samples[-1])
    elif hold_out:
        federation = with_hold_out(federation, seed, weighting=weighting, folds=folds)
    for fold in (federation, *federation.other_folds):
        if fold.task == "survival" and fold.test:
            check_survival_test(fold.test.targets)
    return federation


def _test_sources(
    test: Any, clients: Sequence[str], weighting: Weighting | None, *, by_client: bool
) -> dict[str, Any]:
    if by_client:
        if len({str(name) for name in test}) < max(1, len(test)):
            raise InputError("Give the test sets as a mapping from distinct clients to (features, targets).")
        check_test_owners(map(str, test), set(clients))
        return {f"the test set of client {str(name)!r}": source for name, source in test.items()}
    if test is not None and weighting is not None:
        raise InputError(
            "A weighting needs to know whose each test row is. Give test= as a mapping by client."
        )
    return {} if test is None else {"the test set": test}


def _with_groups(clients: dict[str, Samples], groups: Mapping[str, Any] | None) -> dict[str, Samples]:
    if groups is None:
        return clients
    named = groups.items() if isinstance(groups, Mapping) else ()
    given = {str(name): np.asarray(ids) for name, ids in named}
    for name, samples in clients.items():
        if name not in given or given[name].shape != (len(samples),):
            raise InputError(f"Let groups map client {name!r} to {len(samples):,} IDs, one for each row.")
    numbers = read_groups([pd.Series(given[name]) for name in clients])
    parts = np.split(numbers, np.cumsum([len(samples) for samples in clients.values()])[:-1])
    return {name: replace(clients[name], groups=part) for name, part in zip(clients, parts, strict=True)}


def _read_all_targets(
    scanned: Mapping[str, Scanned], form: RowForm, task: AnyTask | None, n_clients: int
) -> tuple[Federation, list[np.ndarray]]:
    """Return a federation without rows that describes the task, and each client's and test set's targets."""
    given = {where: rows.targets for where, rows in scanned.items()}
    first = next(iter(scanned.values()))
    if form.target == SURVIVAL_NAMES or first.targets.dtype.names:
        task = task or "survival"
    elif all(part.shape[1:] in ((), (1,)) for part in given.values()):
        if task in ARRAY_METRICS:
            raise InputError(
                f"A {task} task needs an array as each row's target, and these rows have one value. Give "
                "targets of shape (rows, ...), or name their fields with target=."
            )
        described, targets = _read_single_targets(scanned, cast(Task | None, task), n_clients)
        return replace(described, form=form), targets
    inputs = named_arrays(read_rows(first.features, np.arange(min(8, len(first.targets))))).values()
    are_inputs = any(_repeats(first.targets[:8], field) for field in inputs)
    targets, task, width, amounts = read_array_targets(given, task, n_clients, are_inputs=are_inputs)
    if task not in ARRAY_METRICS:
        classes = tuple(map(str, range(width)))
        return Federation({}, None, task, classes, form=replace(form, one_hot=width)), targets
    if task == "segmentation":
        _check_one_channel(first)
    return Federation({}, None, task, form=form, target_width=width, intake=Intake(targets=amounts)), targets


def _repeats(labels: np.ndarray, field: np.ndarray) -> bool:
    """Tell whether the labels are a field of token ids, but for padding, as for a language model."""
    are_ids = labels.dtype.kind == field.dtype.kind == "i"
    is_alike = are_ids and labels.ndim == 2 and labels.shape == field.shape
    return is_alike and labels.max() > 1 and bool(((labels == field) | (labels == -100)).all())


def _check_one_channel(rows: Scanned) -> None:
    shape = rows.targets.shape
    if len(shape) == len(rows.features.shape) > 3 and shape[1] > 1:
        raise InputError(
            f"A mask has shape {shape[1:]}, which looks like a channel for each class. Give one class "
            "number for each pixel, as argmax over the channels does. If these are volumes, give the images "
            "a channel axis."
        )


def _read_single_targets(
    scanned: Mapping[str, Scanned], task: Task | None, n_clients: int
) -> tuple[Federation, list[np.ndarray]]:
    parts = {where: rows.targets.ravel() for where, rows in scanned.items()}
    targets, found, classes = _read_targets(parts, task)
    given, originals = np.concatenate(list(parts.values())), Originals(None, None)
    mean, scale = 0.0, 1.0
    numbers = read_numbers(pd.Series(given)).values
    if task is None and given.dtype.kind in "iu" and contradicts(given, found):
        raise InputError(
            f"The targets are whole numbers from {given.min()} to {given.max()}, which may be classes or "
            "amounts. Say which with task='multiclass' or task='regression'."
        )
    if task is None and not np.isnan(numbers).any():
        warn_of_guessed_task("The target", *np.unique(numbers, return_counts=True), found, "task={task!r}")
    if found == "regression":
        mean, scale = moments(targets[:n_clients], "The target")
        originals = Originals(None, np.concatenate(targets))
        targets = [((part - mean) / scale).astype(np.float32) for part in targets]
    return Federation({}, None, found, classes, scale, originals=originals, target_mean=mean), targets


def _frames(sources: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """Return the features that are DataFrames."""
    return {
        where: source[0]
        for where, source in sources.items()
        if isinstance(source, tuple | list) and len(source) == 2 and isinstance(source[0], pd.DataFrame)
    }


def _same_columns(sources: dict[str, Any]) -> dict[str, Any]:
    """Give features that are DataFrames the first one's order of columns."""
    frames = _frames(sources)
    first = next(iter(frames), "")
    for where, frame in frames.items():
        columns = frames[first].columns
        for name in columns.symmetric_difference(frame.columns, sort=False)[:1]:
            raise InputError(f"Only one of {first} and {where} has a column {name!r}. Name them alike.")
        if not frame.columns.equals(columns):
            sources = sources | {where: (frame[columns], sources[where][1])}
    return sources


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
    cells = {where: pd.Series(part, name="targets") for where, part in parts.items()}
    target, task = read_target("targets", cells, task)
    for where, missing in zip(parts, np.split(target.missing, bounds), strict=True):
        if missing.any():
            raise InputError(f"Row {missing.argmax()} of {where} has no target. Label or remove it.")
    return np.split(target.values, bounds), task, target.levels
