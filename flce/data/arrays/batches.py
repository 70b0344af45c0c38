"""Opening what a user holds rows in: arrays, sparse matrices, a Dataset, a DataLoader or any iterable."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.user_code import blame
from flce.data import limits
from flce.data.lazy import each

UserBatch = dict[str, Any] | tuple[Any, ...]
"""Every field of some rows, as NumPy arrays. A field may itself be a dict of arrays."""


class BatchSource(ABC):
    """Gives batches of a user's rows by position."""

    where: str
    positions: np.ndarray
    """Those of the rows that count, which a DataLoader's sampler may narrow down."""
    is_in_memory = False
    is_sparse = False
    collate: Callable[[list[Any]], Any] | None = None
    """A DataLoader's own way to make a batch, which may pad it to its longest row."""

    @abstractmethod
    def batch(self, positions: np.ndarray) -> UserBatch: ...


class WholeArrays(BatchSource):
    """A tuple or dict whose fields each hold all rows."""

    def __init__(self, fields: Any, where: str) -> None:
        self.where = where
        named = isinstance(fields, Mapping)
        self._fields = _indexable(fields) if named else tuple(map(_indexable, fields))
        arrays: list[Any] = []
        each(arrays.append, self._fields)
        shapes = [array.shape for array in arrays]
        if len({shape[:1] for shape in shapes}) != 1 or not all(shape and all(shape) for shape in shapes):
            raise InputError(
                f"The arrays of {where} have the shapes {', '.join(map(str, shapes))}. "
                "Give at least one row, and one target for each."
            )
        self.positions = np.arange(shapes[0][0])
        self.is_sparse = any(hasattr(array, "toarray") for array in arrays)
        self.is_in_memory = all(type(array) is np.ndarray for array in arrays)

    def batch(self, positions: np.ndarray) -> UserBatch:
        return each(lambda array: _take(array, positions), self._fields)


class DatasetRows(BatchSource):
    """Anything with a length whose items are rows."""

    def __init__(self, dataset: Any, where: str) -> None:
        self.where, self._dataset = where, dataset
        self.positions = np.arange(len(dataset))

    def items(self, positions: np.ndarray) -> list[Any]:
        with blame(f"Reading a row of {self.where}"):
            return [self._dataset[position] for position in positions.tolist()]

    def batch(self, positions: np.ndarray) -> UserBatch:
        return self.batch_of(self.items(positions))

    def batch_of(self, items: list[Any]) -> UserBatch:
        if self.collate is None:
            return self._stack(items)
        with blame(f"The collate_fn of {self.where}"):
            batch = self.collate(items)
        self._check_fields(batch)
        return _as_arrays(batch) if isinstance(batch, Mapping) else tuple(map(_as_arrays, batch))

    def _stack(self, rows: list[Any]) -> UserBatch:
        self._check_fields(rows[0])
        if isinstance(rows[0], Mapping):
            return self._stack_field(rows, "")
        return tuple(self._stack_field(field, str(i)) for i, field in enumerate(zip(*rows, strict=True)))

    def _stack_field(self, values: Sequence[Any], name: str) -> Any:
        if isinstance(values[0], Mapping):
            return {key: self._stack_field([value[key] for value in values], key) for key in values[0]}
        arrays = [as_array(value) for value in values]
        if len(shapes := sorted({array.shape for array in arrays})) > 1:
            raise uneven_rows(self.where, name, *shapes[:2])
        # One row of a sparse matrix is a matrix.
        are_matrices = hasattr(values[0], "toarray") and arrays[0].ndim == 2
        return np.concatenate(arrays) if are_matrices else np.array(arrays)

    def _check_fields(self, row: Any) -> None:
        if not isinstance(row, Mapping | tuple | list):
            raise InputError(
                f"A row of {self.where} is of type {type(row).__name__}. Let each row be a pair (features, "
                "target), a longer tuple that ends in the target, or a dict of arrays."
            )


def uneven_rows(where: str, field: str, shape: tuple[int, ...], other: tuple[int, ...]) -> InputError:
    return InputError(
        f"Rows of {where} differ in shape: field {field!r} has both {shape} and {other}. Pad or resize them "
        "to one shape, or give a DataLoader whose collate_fn pads each batch."
    )


def open_batches(source: Any, where: str) -> BatchSource:
    if isinstance(source, str | Path | pd.DataFrame):
        kind = "a DataFrame" if isinstance(source, pd.DataFrame) else "a path"
        raise InputError(f"Cannot read {where}: it is {kind}. Use load_table, or give (features, targets).")
    if isinstance(source, tuple | Mapping) or (isinstance(source, list) and _is_pair(source)):
        return WholeArrays(source, where)
    if hasattr(source, "dataset") and hasattr(source, "collate_fn"):
        return _open_loader(source, where)
    return _open_dataset(source, where)


def as_array(values: Any) -> np.ndarray:
    """Convert a tensor, a sparse matrix or anything that NumPy knows."""
    if hasattr(values, "toarray"):
        return np.asarray(values.toarray())
    if hasattr(values, "detach"):
        values = values.detach().cpu().to_dense()
        values = values.float() if values.is_floating_point() and values.itemsize < 4 else values
    return np.asarray(values)


def _is_pair(source: list[Any]) -> bool:
    """Tell [features, targets] from a list of two rows."""
    return len(source) == 2 and not isinstance(source[0], tuple) and not isinstance(source[1], Mapping)


def _open_dataset(dataset: Any, where: str) -> DatasetRows:
    from_stream = not _has_positions(dataset)
    opened = DatasetRows(_read_stream(dataset, where) if from_stream else dataset, where)
    opened.is_in_memory = from_stream
    if not len(opened.positions):
        raise InputError(f"There is nothing in {where}. Give at least one row.")
    return opened


def _has_positions(dataset: Any) -> bool:
    """Torch's IterableDataset inherits a `__getitem__` that only raises."""
    is_stream = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    return hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not is_stream


def _read_stream(rows: Iterable[Any], where: str) -> list[Any]:
    held, width = [], 0
    for row in rows:
        held.append(row)
        width = width or _count_values(row)
        if len(held) * width > limits.MAX_ENCODED:
            raise InputError(
                f"The rows of {where} can only be iterated over, so they must fit in memory, and they are "
                f"over {limits.MAX_ENCODED:,} values. Give a Dataset with __len__ and __getitem__."
            )
    return held


def _count_values(row: Any) -> int:
    if isinstance(row, Mapping):
        return sum(map(_count_values, row.values()))
    return sum(map(_count_values, row)) if isinstance(row, tuple | list) else as_array(row).size


def _open_loader(loader: Any, where: str) -> DatasetRows:
    """Take a DataLoader's rows and its way to make a batch. Its batch size and its order play no part."""
    from torch.utils import data

    if loader.batch_sampler is None:
        raise InputError(
            f"The DataLoader of {where} has batch_size=None, so its Dataset makes the batches. flce chooses "
            "each batch's rows itself: give a Dataset of single rows."
        )
    opened = _open_dataset(loader.dataset, where)
    if loader.collate_fn is not data.default_collate:
        opened.collate = loader.collate_fn
    if _has_positions(loader.dataset):
        batches = loader.batch_sampler
        sampler = batches.sampler if type(batches) is data.BatchSampler else batches
        opened.positions, again = (np.sort(np.hstack([[], *sampler]).astype(int)) for _ in range(2))
        if getattr(sampler, "replacement", False) or not np.array_equal(opened.positions, again):
            raise InputError(
                f"The {type(sampler).__name__} of {where} draws other rows in each epoch, so it does not say "
                "which rows the client holds. Give its Dataset or a Subset, and weight the rows in the loss."
            )
        if not len(again):
            raise InputError(f"The sampler of {where} draws nothing. Give at least one row.")
    return opened


def _as_arrays(field: Any) -> Any:
    """Convert a field that holds many rows. A tuple of arrays, such as (time, event), gives the columns."""
    if isinstance(field, Mapping):
        return {name: _as_arrays(part) for name, part in field.items()}
    is_pair = isinstance(field, tuple) and len(field) == 2
    if is_pair and all(not isinstance(part, tuple) and np.ndim(part) == 1 for part in field):
        return np.column_stack([as_array(part) for part in field])
    return as_array(field)


def _indexable(field: Any) -> Any:
    """As `_as_arrays`, but leave sparse matrices sparse, and arrays that are on disk where they are."""
    if isinstance(field, Mapping):
        return {name: _indexable(part) for name, part in field.items()}
    if hasattr(field, "to_sparse_coo") and not str(field.layout).endswith("strided") and field.ndim == 2:
        from scipy.sparse import coo_array

        entries = field.detach().cpu().to_sparse_coo().coalesce()
        field = coo_array((as_array(entries.values()), tuple(entries.indices().numpy())), tuple(field.shape))
    if hasattr(field, "tocsr"):
        return field.tocsr()
    on_disk = isinstance(field, np.memmap) or (hasattr(field, "chunks") and hasattr(field, "dtype"))
    return field if on_disk else _as_arrays(field)


def _take(array: Any, positions: np.ndarray) -> np.ndarray:
    if isinstance(array, np.ndarray) or hasattr(array, "toarray"):
        return as_array(array[positions])
    ascending, back = np.unique(positions, return_inverse=True)  # HDF5 reads in no other order.
    return np.asarray(array[ascending])[back]
