"""Reading one saved model. Only arrays and plain values are loaded, so a file cannot run code."""

import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch

from flce.core.errors import InputError, suggest
from flce.recording.arrays import ModelArrays, list_names

SUFFIXES = (".safetensors", ".npz", ".pt", ".pth", ".ckpt", ".bin", ".pth.tar", ".pt.tar")
MODEL_ENTRIES = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights", "parameters")
"""Where Lightning, torch's tutorials and NVIDIA FLARE keep the model among a checkpoint's other entries."""
ROW_ENTRIES = ("num_examples", "num-examples", "num_samples", "n_samples", "rows")
COUNTERS = ("epoch", "round", "global_step")


@dataclass(frozen=True)
class Checkpoint:
    arrays: ModelArrays
    rows: float | None
    """The client's row count, if the file says."""


def read_checkpoint(shards: Sequence[Path], entry: str | None = None) -> Checkpoint:
    """Read a model from its file, or from the several that a large one is split into."""
    parts = [_read_file(path, entry) for path in shards]
    if len(parts) == 1:
        return parts[0]
    return Checkpoint({name: array for part in parts for name, array in dict(part.arrays).items()}, None)


def _read_file(path: Path, entry: str | None) -> Checkpoint:
    content = _load(path)
    rows = _row_count(content, path) if isinstance(content, Mapping) else None
    if entry is not None and not _is_model(content):
        if not (isinstance(content, Mapping) and entry in content):
            entries = map(str, content) if isinstance(content, Mapping) else []
            raise InputError(f"{path} has no entry {entry!r}. Correct --entry. {suggest(entry, entries)}")
        content = content[entry]
    arrays = _find_model(content, path)
    if isinstance(arrays, Mapping) and set(arrays) == {f"arr_{i}" for i in range(len(arrays))}:
        arrays = [arrays[f"arr_{i}"] for i in range(len(arrays))]  # As from numpy.savez(path, *arrays).
    return Checkpoint(arrays, rows)


def _load(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if not path.name.lower().endswith(SUFFIXES):
        raise InputError(f"flce cannot read {path}. Save models as one of {', '.join(SUFFIXES)}.")
    try:
        if path.suffix.lower() == ".safetensors":
            with safetensors.safe_open(path, "pt") as file:
                names = file.keys()
                return (file.metadata() or {}) | {name: file.get_tensor(name) for name in names}
        if path.suffix.lower() == ".npz":
            with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                return {name: _from_bfloat16(array) for name, array in archive.items()}
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds a Python object ({found[1]}), and loading that could run code. "
                "Save only the weights: torch.save(model.state_dict(), path)."
            ) from None
        problem = "it is damaged, or holds more than tensors and plain values"
    except Exception as error:  # Each format has errors of its own for a file that was cut short.
        problem = re.split(r"\. |\n", str(error))[0] or "it is empty"
    raise InputError(f"Cannot read {path}: {problem}. Copy it again, or save only the model's arrays.")


def _from_bfloat16(array: np.ndarray) -> np.ndarray:
    """NumPy saves JAX's and TensorFlow's bfloat16 as pairs of bytes, which are the top half of a float32."""
    if array.dtype != np.dtype("V2"):
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _row_count(content: Mapping[Any, Any], path: Path) -> float | None:
    name = next((name for name in ROW_ENTRIES if name in content and not np.ndim(content[name])), None)
    try:
        return None if name is None else float(content[name])
    except (TypeError, ValueError):
        raise InputError(f"{path} has {name} {content[name]!r}. Save a number, or leave it out.") from None


def _is_array(value: object) -> bool:
    return isinstance(value, torch.Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind not in "US")


def _is_model(content: object) -> bool:
    """Say whether something holds arrays itself, and not only a loss or a counter."""
    values = list(content.values()) if isinstance(content, Mapping) else content
    return isinstance(values, list | tuple) and any(_is_array(value) and value.ndim for value in values)


def _find_model(content: Any, path: Path) -> ModelArrays:
    if isinstance(content, Mapping):
        inner = [name for name, value in content.items() if _is_model(value)]
        if likely := [name for name in MODEL_ENTRIES if name in inner]:
            return _find_model(content[likely[0]], path)
        if len(inner) == 1 and not _is_model(content):
            return _find_model(content[inner[0]], path)
        if inner:
            raise InputError(
                f"{path} has arrays under {list_names(inner)}. Name the entry that is the model with --entry."
            )
        if _is_model(content):
            return {
                name: value
                for name, value in content.items()
                if _is_array(value) and (value.ndim or name not in (*ROW_ENTRIES, *COUNTERS))
            }
    elif _is_model(content):
        return content
    elif _is_array(content):
        return [content]
    raise InputError(f"{path} holds no model. Save a dict or a list of arrays, such as model.state_dict().")
