"""A model as any framework holds it, and as the flat vector that a recording stores."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from flce.core.errors import InputError
from flce.core.text import listed
from flce.recording.manifest import Slot

ModelArrays = Mapping[str, Any] | Sequence[Any]
"""A model's arrays by name, or in a fixed order: NumPy arrays, or anything that converts to one."""
WRAPPERS = {
    "module",
    "_module",
    "model",
    "base_model",
    "_orig_mod",
    "_fsdp_wrapped_module",
    "_checkpoint_wrapped_module",
}
"""What DataParallel, Opacus, a LightningModule, peft, torch.compile and FSDP add to the names of arrays."""
EXACT_INTEGERS = 2**24
"""float32 holds every integer up to this one."""


def numeric(value: Any, what: str) -> np.ndarray:
    """Convert to an array of real numbers or booleans."""
    try:
        if hasattr(value, "detach"):  # A torch tensor. NumPy lacks its bfloat16 and float8 types.
            value = value.detach().cpu()
            value = value.float() if "bfloat" in str(value.dtype) or "float8" in str(value.dtype) else value
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is not an array ({error}). Pass a NumPy array.") from None
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # JAX's and TensorFlow's bfloat16.
        array = array.astype(np.float32)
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


def layout_of(arrays: ModelArrays) -> list[Slot]:
    layout = [
        Slot(name=name, shape=array.shape, integer=array.dtype.kind != "f", boolean=array.dtype.kind == "b")
        for name, array in _named(arrays, "The model").items()
    ]
    if not sum(slot.size for slot in layout):
        raise InputError("The model has no parameters. Give the global model's arrays.")
    return layout


def is_unnamed(layout: list[Slot]) -> bool:
    """Say whether the arrays came as a list, so that their names are only positions."""
    return {slot.name for slot in layout} == {str(position) for position in range(len(layout))}


def match_names(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Return the known name for each of `names` that has one, overlooking wrappers on either side."""
    exact = {name: name for name in names if name in known}
    by_bare_name = {_bare(name): name for name in known}
    if len(exact) == len(names) or len(by_bare_name) < len(known) or len(set(map(_bare, names))) < len(names):
        return exact
    return {name: by_bare_name[_bare(name)] for name in names if _bare(name) in by_bare_name}


def list_names(names: Sequence[str]) -> str:
    """Quote the first few names for a message."""
    return listed([repr(name) for name in names], 8)


def arrange(arrays: ModelArrays, layout: list[Slot], what: str) -> dict[str, np.ndarray]:
    """Return arrays under the layout's names. Named ones may come in any order, and some may be left out."""
    named, shapes = _named(arrays, what), {slot.name: slot.shape for slot in layout}
    by_position = not isinstance(arrays, Mapping)
    if not named or (len(named) != len(layout) and (by_position or is_unnamed(layout))):
        raise InputError(f"{what} has {len(named)} arrays, but the recorded model has {len(layout)}.")
    found = dict(zip(named, shapes, strict=True)) if by_position else match_names(named, shapes)
    for name, array in named.items():
        if name not in found:
            raise InputError(f"{what} has an array {name!r}, which the recorded model lacks.")
        if array.shape != shapes[found[name]]:
            raise InputError(
                f"{what} has shape {array.shape} in array {found[name]!r}, "
                f"but the recorded model has {shapes[found[name]]}."
            )
    return {found[name]: array for name, array in named.items()}


def flatten(arrays: ModelArrays, layout: list[Slot], what: str, rest: np.ndarray | None = None) -> np.ndarray:
    """Copy arrays into one float32 vector. Any that are left out come from the flat model `rest`."""
    named = ({} if rest is None else split(rest, layout)) | arrange(arrays, layout, what)
    if missing := [slot.name for slot in layout if slot.name not in named]:
        raise InputError(f"{what} has no array {list_names(missing)}, which the recorded model has.")
    with np.errstate(over="ignore"):
        return np.concatenate([named[slot.name].ravel() for slot in layout], dtype=np.float32)


def split(params: np.ndarray, layout: list[Slot]) -> dict[str, np.ndarray]:
    """Return a view of each array of a flat model, by name."""
    pieces = np.split(params, np.cumsum([slot.size for slot in layout[:-1]], dtype=int))
    return {slot.name: piece.reshape(slot.shape) for slot, piece in zip(layout, pieces, strict=True)}


def unflatten(params: np.ndarray, layout: list[Slot]) -> dict[str, np.ndarray]:
    """Split a vector into named arrays; integer and boolean arrays are rounded."""
    arrays = split(params, layout)
    for slot in layout:
        if slot.integer:
            arrays[slot.name] = np.array(arrays[slot.name].round(), bool if slot.boolean else np.int64)
    return arrays


def rounded_integers(params: np.ndarray, layout: list[Slot]) -> list[str]:
    """Return the integer arrays of a flat model that are too large to have been stored exactly."""
    arrays = split(params, layout)
    return [s.name for s in layout if s.integer and (np.abs(arrays[s.name]) >= EXACT_INTEGERS).any()]


def _bare(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in WRAPPERS)


def _named(arrays: ModelArrays, what: str) -> dict[str, np.ndarray]:
    if not isinstance(arrays, Mapping | Sequence):
        raise InputError(f"{what} must be a dict or a list of arrays, not {type(arrays).__name__}.")
    items = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    return {str(name): numeric(value, f"{what}: array {name!r}") for name, value in items}
