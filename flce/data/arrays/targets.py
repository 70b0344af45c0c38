"""Reading targets that are arrays: one-hot classes, several labels or amounts, survival, masks and tokens."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, cast

import numpy as np

from flce.core.errors import InputError
from flce.core.tasks import AnyTask, ArrayTask
from flce.data.intake import Scaling

UNLABELLED = 255
"""In a mask, this value and negative ones mark pixels that count in no loss and no metric."""

TargetsByHolder = Mapping[str, np.ndarray]
"""Targets by the place that they come from, as messages name it."""


class ArrayTargets(NamedTuple):
    parts: list[np.ndarray]
    task: AnyTask
    width: int
    """The outputs that a row needs, or each of its positions. For one-hot rows, the number of classes."""
    moments: Scaling | None = None
    """How amounts were standardised."""


def read_array_targets(
    parts: TargetsByHolder, task: AnyTask | None, n_training: int, *, are_inputs: bool
) -> ArrayTargets:
    """The first `n_training` parts are trained on. `are_inputs` says that targets repeat the token ids."""
    parts = {where: _numbers(part, where) for where, part in parts.items()}
    (first, shape), *others = ((where, part.shape[1:]) for where, part in parts.items())
    for where, other in others:
        if other != shape:
            raise InputError(f"A target of {where} has shape {other}, but one of {first} {shape}.")
    task = task or _guess(parts, shape, are_inputs)
    if task in ("binary", "multiclass") and len(shape) == 1:
        return _one_hot(parts, task)
    if task == "multioutput":
        return _amounts(parts, n_training)
    if task not in READERS:
        raise InputError(
            f"A {task} task has one target a row, but those of {first} have shape {shape}. Choose from: "
            f"multioutput, {', '.join(READERS)}."
        )
    if len(shape) != 1 and not (task == "segmentation" and shape):
        raise InputError(f"A {task} task needs targets of shape (rows, columns), not (rows, *{shape}).")
    if task == "tokens" and are_inputs:
        raise InputError(
            "The labels equal the token ids, so there is nothing to learn. Use task='next-token'."
        )
    read, width = READERS[cast(ArrayTask, task)](parts)
    return ArrayTargets(read, task, width)


def check_survival_test(targets: np.ndarray) -> None:
    times, events = targets.T
    if not (events.any() and (times > times[events > 0].min()).any()):
        raise InputError(
            f"None of the {len(targets)} test rows has an event that another row outlives, so no model can "
            "be scored. Give a larger test set with test=."
        )


def _numbers(targets: np.ndarray, where: str) -> np.ndarray:
    if targets.dtype.names:  # As scikit-survival has them: a boolean event, and a time.
        names = sorted(targets.dtype.names, key=lambda name: targets.dtype[name].kind == "b")
        targets = np.column_stack([targets[name] for name in names])
    try:
        targets = targets if targets.dtype.kind in "biuf" else targets.astype(float)
    except (TypeError, ValueError):
        raise InputError(
            f"The targets of {where} have several columns, and are not numbers. Give each label a column of "
            "0 and 1, as scikit-learn's MultiLabelBinarizer does."
        ) from None
    if targets.dtype.kind == "f":
        complaint = "has a missing or infinite target. Fill it in, or remove the row"
        _refuse(~np.isfinite(targets), where, complaint)
    return targets


def _guess(parts: TargetsByHolder, shape: tuple[int, ...], are_inputs: bool) -> AnyTask:
    if are_inputs:
        return "next-token"
    are_whole = all(part.dtype.kind != "f" or (part == part.round()).all() for part in parts.values())
    if len(shape) > 1:
        choices, guess = "segmentation or multioutput", "segmentation" if are_whole else None
    else:
        pooled = np.concatenate(list(parts.values()))
        choices, is_binary = "multioutput, survival or tokens", np.isin(pooled, (0, 1)).all(axis=0)
        if is_binary.all():
            return "multiclass" if (pooled.sum(axis=1) == 1).all() else "multilabel"
        are_shares = pooled.min() >= 0 and np.allclose(pooled.sum(axis=1), 1, atol=1e-2)
        guess = None if are_whole or is_binary.any() or are_shares else "multioutput"
    if guess is None:
        raise InputError(
            f"A row's target has shape {shape}, and its values do not show what it is. Say so with task=, "
            f"such as {choices}. For soft labels, give each row's most likely class."
        )
    return cast(AnyTask, guess)


def _one_hot(parts: TargetsByHolder, task: AnyTask) -> ArrayTargets:
    for where, part in parts.items():
        wrong = ~np.isin(part, (0, 1)).all(axis=1) | (part.sum(axis=1) != 1)
        _refuse(wrong, where, "is not one-hot. Give its most likely class, or use task='multilabel'")
    width = next(iter(parts.values())).shape[1]
    if task == "binary" and width != 2:
        raise InputError(f"One-hot targets with {width} columns are no binary task. Use task='multiclass'.")
    classes = [part.argmax(axis=1) for part in parts.values()]
    return ArrayTargets(classes, "binary" if width == 2 else "multiclass", width)


def _amounts(parts: TargetsByHolder, n_training: int) -> ArrayTargets:
    training = np.concatenate(list(parts.values())[:n_training], dtype=float)
    mean, scale = training.mean(axis=0), training.std(axis=0)
    scale = np.where(scale > 0, scale, 1)
    scaled = [((part - mean) / scale).astype(np.float32) for part in parts.values()]
    moments = Scaling(means=tuple(mean.ravel().tolist()), scales=tuple(scale.ravel().tolist()))
    return ArrayTargets(scaled, "multioutput", mean.size, moments)


def _labels(parts: TargetsByHolder) -> tuple[list[np.ndarray], int]:
    for where, part in parts.items():
        _refuse(~np.isin(part, (0, 1)), where, "has a label other than 0 or 1. Give each label such a column")
    labels = [part.astype(np.float32) for part in parts.values()]
    return labels, labels[0].shape[1]


def _survival(parts: TargetsByHolder) -> tuple[list[np.ndarray], int]:
    order = "Give (time, event) in that order, with event 1 if it happened and 0 if the row was censored"
    for where, part in parts.items():
        if part.shape[1] != 2:
            raise InputError(f"The targets of {where} have {part.shape[1]} columns. {order}.")
        _refuse(~np.isin(part[:, 1], (0, 1)), where, f"has an event other than 0 or 1. {order}")
        _refuse(part[:, 0] < 0, where, f"has a negative time. {order}")
    return [part.astype(np.float32) for part in parts.values()], 1


def _masks(parts: TargetsByHolder) -> tuple[list[np.ndarray], int]:
    masks = []
    for where, part in parts.items():
        if part.dtype not in (np.uint8, np.int16):
            wrong = (part != np.round(part.astype(float))) | (np.abs(part.astype(float)) > UNLABELLED)
            complaint = "has a mask that is not class numbers. Round it, or resize it by nearest pixel"
            _refuse(wrong, where, complaint)
            part = part.astype(np.int16 if part.min() < 0 else np.uint8)
        complaint = f"has a class above {UNLABELLED - 1}, the limit. Number them from 0"
        _refuse(part > UNLABELLED, where, complaint)
        masks.append(part)
    highests = [int(part.max(initial=0, where=part != UNLABELLED)) for part in masks]
    if max(highests) <= 1:  # A holder whose masks have no 1 has them in black and white, as a PNG file does.
        masks = [
            part if own else np.where(part == UNLABELLED, 1, part)
            for part, own in zip(masks, highests, strict=True)
        ]
    for where, part, own in zip(parts, masks, highests, strict=True):
        if not own and (part == UNLABELLED).any():
            raise InputError(
                f"The masks of {where} hold only 0 and {UNLABELLED}, and others hold classes up to "
                f"{max(highests)}. Number the classes alike."
            )
    return masks, max(highests) + 1 if max(highests) > 1 else 1


def _tokens(parts: TargetsByHolder) -> tuple[list[np.ndarray], int]:
    for where, part in parts.items():
        wrong = (part != np.round(part.astype(float))) | ((part < 0) & (part != -100))
        _refuse(wrong, where, "has a label that is no class number. Mark tokens without a label by -100")
    labels = [part.astype(np.int64) for part in parts.values()]
    return labels, max(2, 1 + max(int(part.max()) for part in labels))


def _refuse(wrong: np.ndarray, where: str, complaint: str) -> None:
    if wrong.any():
        raise InputError(f"Row {wrong.reshape(len(wrong), -1).any(axis=1).argmax()} of {where} {complaint}.")


READERS: dict[ArrayTask, Callable[[TargetsByHolder], tuple[list[np.ndarray], int]]] = {
    "multilabel": _labels,
    "survival": _survival,
    "segmentation": _masks,
    "tokens": _tokens,
    "next-token": _tokens,
}
