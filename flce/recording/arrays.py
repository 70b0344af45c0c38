"""A model as any framework holds it, and as the flat vector that a recording stores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from flce.errors import InputError
from flce.recording.manifest import Slot

Arrays = Mapping[str, Any] | Sequence[Any]
"""A model's arrays by name, or in a fixed order: NumPy arrays, or anything that converts to one."""


def numeric(value: Any, what: str) -> np.ndarray:
    """Convert to an array of real numbers or booleans."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is not an array ({error}). Pass a NumPy array.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} holds {array.dtype}, not numbers. Encode it as in training.")
    return array


def is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def checked_test_set(test: tuple[Any, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return features (rows, ...) and targets (rows,). Targets may also be a column, or one-hot."""
    if not is_pair(test):
        raise InputError("Give `test` as a pair: (features, targets).")
    features, targets = numeric(test[0], "The test set's input"), numeric(test[1], "The test set's target")
    if targets.ndim == 2 and targets.shape[1] == 1:
        targets = targets[:, 0]
    elif targets.ndim == 2 and np.isin(targets, (0, 1)).all() and (targets.sum(axis=1) == 1).all():
        targets = targets.argmax(axis=1)
    if features.ndim < 2 or targets.shape != features.shape[:1] or not len(targets):
        raise InputError(
            f"The test set has features of shape {features.shape} and targets of shape {targets.shape}. "
            "Give features as (rows, ...) and one target per row."
        )
    for name, array in (("feature", features), ("target", targets)):
        for row in np.flatnonzero(~np.isfinite(array).reshape(len(array), -1).all(axis=1))[:1]:
            raise InputError(
                f"Test row {row + 1} has a missing or infinite {name}. Fill it in as in training, or drop it."
            )
    return features, targets


def layout_of(arrays: Arrays) -> list[Slot]:
    layout = [
        Slot(name=name, shape=array.shape, integer=array.dtype.kind != "f")
        for name, array in _named(arrays, "The model").items()
    ]
    if not sum(slot.size for slot in layout):
        raise InputError("The model has no parameters. Give the global model's arrays.")
    return layout


def flatten(arrays: Arrays, layout: list[Slot], what: str) -> np.ndarray:
    """Copy arrays into one float32 vector. Named arrays may come in any order."""
    named = _named(arrays, what)
    names = [slot.name for slot in layout]
    if len(named) != len(layout):
        raise InputError(f"{what} has {len(named)} arrays, but the recorded model has {len(layout)}.")
    if not isinstance(arrays, Mapping):
        named = dict(zip(names, named.values(), strict=True))
    for slot in layout:
        if slot.name not in named:
            raise InputError(f"{what} has no array {slot.name!r}, which the recorded model has.")
        if named[slot.name].shape != slot.shape:
            raise InputError(
                f"{what} has shape {named[slot.name].shape} in array {slot.name!r}, "
                f"but the recorded model has {slot.shape}."
            )
    with np.errstate(over="ignore"):
        return np.concatenate([named[name].ravel() for name in names], dtype=np.float32)


def unflatten(params: np.ndarray, layout: list[Slot]) -> dict[str, np.ndarray]:
    """Split a vector into named arrays; integer arrays are rounded."""
    pieces = np.split(params, np.cumsum([slot.size for slot in layout[:-1]], dtype=int))
    return {
        slot.name: (piece.round().astype(np.int64) if slot.integer else piece).reshape(slot.shape)
        for slot, piece in zip(layout, pieces, strict=True)
    }


def _named(arrays: Arrays, what: str) -> dict[str, np.ndarray]:
    if not isinstance(arrays, Mapping | Sequence):
        raise InputError(f"{what} must be a dict or a list of arrays, not {type(arrays).__name__}.")
    items = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    return {str(name): numeric(value, f"{what}: array {name!r}") for name, value in items}
