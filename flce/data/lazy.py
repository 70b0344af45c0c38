"""Features that are not one array in memory, and the one way in which engines read any features."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from flce.core.digests import digest
from flce.core.errors import InputError
from flce.data import limits

ModelInputs = Any
"""A model's input for some rows: one array or tensor, or several of them in a tuple or a dict."""

VALUES_AT_ONCE = 2**22
"""A pass over all rows holds about this many numbers at a time."""


def each(function: Callable[..., Any], first: ModelInputs, *others: ModelInputs) -> ModelInputs:
    """Apply a function to each array of some inputs, and keep their structure."""
    if isinstance(first, dict):
        return {name: each(function, first[name], *(other[name] for other in others)) for name in first}
    if isinstance(first, tuple):
        return tuple(each(function, *parts) for parts in zip(first, *others, strict=True))
    return function(first, *others)


def named_arrays(inputs: ModelInputs) -> dict[str, Any]:
    """Return the arrays of some inputs by name or position. A lone array has the empty name."""
    if isinstance(inputs, dict):
        return dict(sorted(inputs.items()))
    return {str(i): part for i, part in enumerate(inputs)} if isinstance(inputs, tuple) else {"": inputs}


def first_array(inputs: ModelInputs) -> Any:
    return next(iter((inputs if isinstance(inputs, dict) else named_arrays(inputs)).values()))


def rows_at_once(one_row: ModelInputs) -> int:
    return max(1, VALUES_AT_ONCE // max(1, sum(array.size for array in named_arrays(one_row).values())))


class Reader(ABC):
    """A store of rows. The same positions must always give the same inputs."""

    @abstractmethod
    def read(self, positions: np.ndarray) -> ModelInputs:
        """Return new arrays, with a row for each position."""

    def read_together(self, parts: Sequence[tuple["Reader", np.ndarray]]) -> ModelInputs:
        """Read rows of several stores as one batch, with those of each store side by side."""
        return each(lambda *arrays: np.concatenate(arrays), *(store.read(at) for store, at in parts))


class RowsInMemory(Reader):
    """Inputs that are in memory."""

    def __init__(self, inputs: ModelInputs) -> None:
        self._inputs = inputs

    def read(self, positions: np.ndarray) -> ModelInputs:
        return each(lambda array: array[positions], self._inputs)


class LazyRows:
    """A choice of rows from some stores. Indexing and `np.concatenate` choose anew, and read nothing."""

    def __init__(self, stores: Sequence[Reader], places: np.ndarray) -> None:
        self._stores = stores
        self._places = places
        """(rows, 2): the number of each row's store, and its position there."""

    @classmethod
    def of(cls, store: Reader, positions: np.ndarray) -> "LazyRows":
        return cls([store], np.column_stack([np.zeros_like(positions), positions]))

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, rows: np.ndarray | slice) -> "LazyRows":
        return LazyRows(self._stores, self._places[rows].reshape(-1, 2))

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first array, going by the first row."""
        return len(self), *first_array(self[:1].read()).shape[1:]

    def read(self) -> ModelInputs:
        owners, positions = self._places.T
        parts = [(self._stores[owner], positions[owners == owner]) for owner in np.unique(owners)]
        if len(parts) == 1:
            return parts[0][0].read(positions)
        order = owners.argsort(kind="stable").argsort()
        return each(lambda array: array[order], parts[0][0].read_together(parts))

    def pieces(self) -> Iterator[ModelInputs]:
        """Read all rows in order, a few at a time."""
        step = rows_at_once(self[:1].read())
        return (self[first : first + step].read() for first in range(0, len(self), step))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Read every row, for what cannot work in batches."""
        if not isinstance(first := self[:1].read(), np.ndarray):
            cause = f"a row here has the fields {', '.join(named_arrays(first))}"
        elif math.prod(self.shape) > limits.MAX_ENCODED:
            cause = f"these are more than {limits.MAX_ENCODED:,} values, the limit"
        else:
            return np.asarray(self.read(), dtype)
        raise InputError(
            f"This needs all rows as one array in memory, and {cause}. Pass embeddings of the rows, or use "
            "a torch model with a test metric or cosine-gradient as the utility."
        )

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is not np.concatenate or options or len(arguments) != 1:
            return function(*map(_read_if_lazy, arguments), **options)
        stores: dict[Reader, int] = {}
        places = []
        for part in arguments[0]:
            if not isinstance(part, LazyRows):
                part = LazyRows.of(RowsInMemory(part), np.arange(len(part)))
            numbers = np.array([stores.setdefault(store, len(stores)) for store in part._stores])
            places.append(np.column_stack([numbers[part._places[:, 0]], part._places[:, 1]]))
        return LazyRows(list(stores), np.concatenate(places))


def _read_if_lazy(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_read_if_lazy, value))
    return np.asarray(value) if isinstance(value, LazyRows) else value


def read_rows(features: np.ndarray | LazyRows, positions: np.ndarray) -> ModelInputs:
    """Return new arrays that hold the rows at some positions."""
    return features[positions].read() if isinstance(features, LazyRows) else features[positions]


def content_digest(features: np.ndarray | LazyRows, targets: np.ndarray, *, as_stored: bool) -> str:
    """Digest rows a few at a time. One array has the same digest whether it is in memory or not."""
    if isinstance(features, LazyRows):
        pieces = features.pieces() if len(features) else iter([np.empty(0)])
    else:
        step = rows_at_once(features[:1])
        pieces = (features[first : first + step] for first in range(0, max(1, len(features)), step))
    contents: dict[str, Any] = {}
    shapes: dict[str, tuple[Any, ...]] = {}
    for piece in pieces:
        for name, array in named_arrays(piece).items():
            numbers = np.ascontiguousarray(array) if as_stored else _as_floats(array)
            contents.setdefault(name, hashlib.sha256()).update(numbers.data)
            shapes.setdefault(name, (array.dtype.kind, *array.shape[1:]))
    for content in contents.values():
        content.update(np.ascontiguousarray(targets).data)
    found = {name: content.hexdigest() for name, content in contents.items()}
    return found[""] if "" in found else digest(found, shapes)


def _as_floats(array: np.ndarray) -> np.ndarray:
    """Whole numbers count as the floats that they equal, so a table's keys do not depend on its type."""
    is_exact = array.dtype.kind == "i" and np.abs(array).max(initial=0) <= 2**24
    return np.ascontiguousarray(array, np.float32 if is_exact else None)
