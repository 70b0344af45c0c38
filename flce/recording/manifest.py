"""The files of a recording: a JSON manifest, and plain .npy arrays that it lists by checksum.

A file counts only once the manifest lists it, and the manifest is replaced in one step. So a crash, or a
reader that comes while the run goes on, finds whole rounds only.
"""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError

from flce.core.digests import file_digest
from flce.core.errors import InputError
from flce.core.files import refuse_newer_format, replacing

VERSION = 1
MANIFEST = "recording.json"
INITIAL = "initial.npy"
TEST_FEATURES = "test-features.npy"
TEST_TARGETS = "test-targets.npy"


def round_file(number: int) -> str:
    """Name the float32 array (1 + clients, params): the round's resulting model, then each update."""
    return f"round-{number:06d}.npy"


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class StoredArray(_Entry):
    size: NonNegativeInt
    sha256: str


class Slot(_Entry):
    """One of the model's arrays. A flat model is all of them in order, as float32."""

    name: str
    shape: tuple[NonNegativeInt, ...]
    integer: bool
    boolean: bool = False
    """Whether the integers are truth values. It is written only where true."""
    averaged: bool = False
    """Whether the server averages it in place of taking the strategy's step, as FLARE does with buffers."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class RoundEntry(_Entry):
    file: StoredArray
    step: PositiveInt
    """The strategy's own count of rounds. At 1, its state starts afresh."""
    weights: dict[str, Annotated[float, Field(gt=0, le=1e300)]]
    """By client, in the order of the file's updates."""
    rate: float = 1.0
    """What the strategy's step was multiplied by, under a schedule of the server's learning rate."""


class Manifest(_Entry):
    format: Literal["flce-recording"]
    version: Literal[1]
    source: str
    strategy: str | None
    strategy_options: dict[str, Any]
    layout: list[Slot]
    initial: StoredArray
    test: tuple[StoredArray, StoredArray] | None
    rounds: list[RoundEntry]
    levelled: bool = False
    """It has no effect. It is kept because it is part of the digest of each recording that has it."""

    @property
    def n_params(self) -> int:
        return sum(slot.size for slot in self.layout)


def read_manifest(directory: Path) -> Manifest:
    path = directory / MANIFEST
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"{directory} is not a recording: cannot read {MANIFEST} ({error.strerror}). "
            "Give the folder that the recorder wrote. To make one from checkpoints, use flce record."
        ) from None
    except ValueError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy the recording again.") from None
    version = content.get("version") if isinstance(content, dict) else None
    if isinstance(version, int):
        refuse_newer_format(f"The recording {directory}", version, VERSION)
    try:
        return Manifest.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        place = list(problem["loc"])
        if len(place) > 1 and place[0] == "rounds":
            place[:2] = [f"round {int(place[1]) + 1}"]
        where = ", ".join(map(str, place)) or "its start"
        raise InputError(
            f"{path} is invalid at {where}: {problem['msg']}. Copy the recording again."
        ) from None


def write_manifest(directory: Path, manifest: Manifest) -> None:
    with replacing(directory / MANIFEST) as partial:
        partial.write_bytes(manifest.model_dump_json(indent=1, exclude_defaults=True).encode())


def write_array(path: Path, array: np.ndarray) -> StoredArray:
    with replacing(path) as partial, partial.open("wb") as file:
        np.save(file, array, allow_pickle=False)
    return StoredArray(size=path.stat().st_size, sha256=file_digest(path))


def size_problem(path: Path, stored: StoredArray) -> str | None:
    """Say what is wrong with a file, as far as can be told without reading it."""
    if not path.is_file():
        return f"{path} is missing"
    size = path.stat().st_size
    if size != stored.size:
        verdict = "is truncated" if size < stored.size else "is not the file that was recorded"
        return f"{path} {verdict}: it has {size:,} bytes, not {stored.size:,}"
    return None


def read_array(
    path: Path,
    stored: StoredArray,
    damaged: Callable[[str], InputError],
    shape: tuple[int, ...] | None = None,
) -> np.ndarray:
    """Return a verified array, mapped from its file. One with a `shape` holds flat float32 models."""
    if problem := size_problem(path, stored):
        raise damaged(problem)
    try:
        if file_digest(path) != stored.sha256:
            raise damaged(f"{path} was altered, or belongs to another round or run: its checksum differs")
        array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise damaged(f"{path} cannot be read as a plain array ({error})") from None
    if shape is not None and (array.shape != shape or array.dtype != np.float32):
        raise damaged(f"{path} holds {array.dtype} {array.shape}, where float32 {shape} belongs")
    return array
