"""Telling inputs from targets in a user's rows, and checking them all in one pass."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from flce.core.errors import InputError, suggest
from flce.data import limits
from flce.data.arrays.batches import DatasetRows, UserBatch, open_batches, uneven_rows
from flce.data.lazy import LazyRows, ModelInputs, Reader, RowsInMemory, each, named_arrays, rows_at_once
from flce.data.row_form import Key, RowForm

SURVIVAL_NAMES = ("time", "event")
USUAL_TARGETS = (("labels",), ("label",), ("targets",), ("target",), ("y",), SURVIVAL_NAMES)
"""Unless the user names the target of dict rows, it is the one of these that they have."""
SPARSE_SHARE = 10
"""Sparse rows are held as dense ones only if that takes at most one part in this many of the limit."""
TRIED_ROWS = 24
"""Rows that are read twice, to see whether they stay the same."""

log = logging.getLogger("flce")


class Scanned(NamedTuple):
    features: np.ndarray | LazyRows
    targets: np.ndarray
    """As they were given, except that masks are held in small integers."""


class UserRows(Reader):
    """One client's or test set's rows, read from wherever the user keeps them."""

    def __init__(self, source: Any, where: str, target: Key | Sequence[Key] | None) -> None:
        self.where = where
        with self._explained():
            self.source = open_batches(source, where)
            first = self.source.batch(self.source.positions[:1])
            self.form = _form_of(first, target, where)
            self.first_row, targets = self._split(first)
        self.form = replace(self.form, float_masks=targets.dtype.kind == "f")
        fields = named_arrays(self.first_row).values()
        self.n_values = len(self.source.positions) * sum(field.size for field in fields)
        self._step = rows_at_once((*fields, targets))

    def read(self, positions: np.ndarray) -> ModelInputs:
        return self._inputs(self.source.batch(positions))

    def read_together(self, parts: Sequence[tuple[Reader, np.ndarray]]) -> ModelInputs:
        try:
            return super().read_together(parts)
        except ValueError:  # Each part was padded to its own longest row.
            sources: list[Any] = [getattr(store, "source", None) for store, _ in parts]
            if not all(isinstance(source, DatasetRows) and source.collate for source in sources):
                raise
            items = (source.items(at) for source, (_, at) in zip(sources, parts, strict=True))
            return self._inputs(sources[0].batch_of([*chain(*items)]))

    def scan(self, *, in_memory: bool) -> Scanned:
        """Read every row once. Keep the targets, and the inputs too if they are to be held in memory."""
        source, kept, targets = self.source, [], list[Any]()
        if source.collate:
            in_memory = False  # What such a batch holds depends on which rows are in it.
        if in_memory:
            limits.check_encoded(len(source.positions), self.n_values // len(source.positions))
        with self._explained():
            if not (in_memory or source.is_in_memory):
                self._check_repeatable()
            for positions in np.split(source.positions, range(self._step, len(source.positions), self._step)):
                inputs, part = self._split(source.batch(positions))
                self._check_inputs(inputs)
                kept += [inputs] if in_memory else []
                targets.append(self._checked_targets(part, targets))
            if not in_memory:
                return Scanned(LazyRows.of(self, source.positions), np.concatenate(targets))
            held = self._normalised(each(lambda *pieces: np.concatenate(pieces), *kept))
        if not isinstance(held, np.ndarray):
            held = LazyRows.of(RowsInMemory(held), np.arange(len(source.positions)))
        return Scanned(held, np.concatenate(targets))

    def _inputs(self, batch: UserBatch) -> ModelInputs:
        return self._normalised(self.form.inputs_of(batch))

    def _normalised(self, inputs: ModelInputs) -> ModelInputs:
        if isinstance(inputs, np.ndarray):
            return _numbers(inputs[:, None] if inputs.ndim == 1 else inputs)
        return each(lambda array: array if array.dtype == bool else _numbers(array), inputs)

    def _split(self, batch: Any) -> tuple[ModelInputs, np.ndarray]:
        columns = [batch[key] for key in self.form.target]
        if not all(isinstance(column, np.ndarray) for column in columns):
            raise InputError(
                f"The target of {self.where} is a dict. Give one array, or a pair (time, event)."
            )
        inputs = self._inputs(batch)
        for name, field in named_arrays(inputs).items():
            if isinstance(field, dict):
                raise InputError(
                    f"The field {name!r} of {self.where} is a dict. Put all inputs side by side in one dict."
                )
        return inputs, columns[0] if len(columns) == 1 else np.column_stack(columns)

    def _check_inputs(self, inputs: ModelInputs) -> None:
        first = named_arrays(self.first_row)
        for name, array in named_arrays(inputs).items():
            if array.shape[1:] != first[name].shape[1:] and not self.source.collate:
                raise uneven_rows(self.where, name or "features", first[name].shape[1:], array.shape[1:])
            if not np.isfinite(array).all():
                raise InputError(
                    f"The features of {self.where} hold NaN or infinity. Fill them in, or use load_table."
                )

    def _checked_targets(self, part: np.ndarray, earlier: list[np.ndarray]) -> np.ndarray:
        others = earlier[:1]
        if self.source.collate and not earlier:  # A batch of many rows hides that they were padded.
            alone = self.source.positions[:TRIED_ROWS, None]
            others = [self._arrays(position)[-1] for position in alone]
        for other in others:
            if other.shape[1:] != part.shape[1:]:
                raise InputError(
                    f"The targets of {self.where} have the shapes {other.shape[1:]} and {part.shape[1:]}. "
                    "Pad all rows to one shape, and give the padding the label -100."
                )
        for small in (np.uint8, np.int16) if part.ndim > 2 and part.dtype.kind in "iuf" else ():
            with np.errstate(invalid="ignore"):
                if np.array_equal(packed := part.astype(small), part):
                    return packed
        return part

    def _check_repeatable(self) -> None:
        positions = self.source.positions[: min(TRIED_ROWS, self._step)]
        first = self._arrays(positions)
        for _ in range(TRIED_ROWS // len(positions)):
            if not all(map(_is_same, first, self._arrays(positions))):
                raise InputError(
                    f"The rows of {self.where} change from one reading to the next, so no coalition's score "
                    "could be repeated or cached. Move random augmentation into the model, which is seeded."
                )

    def _arrays(self, positions: np.ndarray) -> list[np.ndarray]:
        """Read some rows as an array for each input, and then the targets."""
        inputs, targets = self._split(self.source.batch(positions))
        return [*named_arrays(inputs).values(), targets]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (TypeError, ValueError, KeyError, IndexError, AttributeError) as error:
            raise InputError(
                f"Cannot read {self.where}: {str(error).rstrip('.')}. Give numeric (features, targets), or a "
                "Dataset of such pairs or of dicts, with rows of one shape. Several inputs go side by side, "
                "as (first, second, targets); load_table encodes text."
            ) from error


def scan_all(opened: Sequence[UserRows], in_memory: bool | None) -> list[Scanned]:
    """Check that all rows are alike, and read them. By default they are held in memory if they fit."""
    for rows in opened:
        _check_alike(rows, opened[0])
    if in_memory is None:
        most = limits.MAX_ENCODED // (SPARSE_SHARE if any(rows.source.is_sparse for rows in opened) else 1)
        are_held = all(rows.source.is_in_memory and rows.n_values <= most for rows in opened)
        in_memory = are_held or sum(rows.n_values for rows in opened) <= most
    scanned = [rows.scan(in_memory=in_memory) for rows in opened]
    if len({getattr(rows.features, "dtype", None) for rows in scanned} - {None}) > 1:
        # One client's table happens to hold only whole numbers.
        return [Scanned(np.asarray(features, np.float32), targets) for features, targets in scanned]
    return scanned


def is_dict_of_fields(
    rows: Mapping[Any, Any], target: Key | Sequence[Key] | None, clients: Sequence[str]
) -> bool:
    """Tell a dict of arrays from a mapping by client."""
    names = {"mask", "input_ids", *chain(*USUAL_TARGETS)} if target is None else _keys(target)
    return any(name in rows and name not in clients for name in names)


def _check_alike(rows: UserRows, first: UserRows) -> None:
    own, others = named_arrays(rows.first_row), named_arrays(first.first_row)
    if own.keys() != others.keys():
        fields = [", ".join(map(str, each.form.fields)) for each in (rows, first)]
        raise InputError(
            f"Rows of {rows.where} have the fields {fields[0]}, but those of {first.where} {fields[1]}. "
            "Give all rows the same inputs."
        )
    for name, array in () if rows.source.collate and first.source.collate else own.items():
        if array.shape[1:] != others[name].shape[1:]:
            raise InputError(
                f"Rows of {rows.where} have shape {array.shape[1:]}{f' in {name}' if name else ''}, but "
                f"those of {first.where} {others[name].shape[1:]}. Pad or resize all rows to one shape."
            )


def _keys(target: Key | Sequence[Key]) -> tuple[Key, ...]:
    return (target,) if isinstance(target, str | int) else tuple(target)


def _is_same(array: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(array, other, equal_nan=array.dtype.kind == "f")


def _numbers(array: np.ndarray) -> np.ndarray:
    """Integers stay so, since they may be token ids. Those of 8 bits are pixels, and become floats."""
    if array.dtype.kind == "c":
        raise TypeError("the features are complex, and need their real and imaginary parts as two channels")
    is_id = array.dtype.kind in "iu" and array.itemsize > 1
    return np.ascontiguousarray(array, np.int64 if is_id else np.float32)


def _form_of(batch: UserBatch, target: Key | Sequence[Key] | None, where: str) -> RowForm:
    fields: list[Any] = list(batch) if isinstance(batch, dict) else list(range(len(batch)))
    if target is not None:
        chosen = _keys(target)
    else:
        chosen = _usual_target(batch, where) if isinstance(batch, dict) else (len(batch) - 1,)
    for key in set(chosen) - set(fields):
        raise InputError(f"Rows of {where} have no field {key!r}. {suggest(str(key), map(str, fields))}")
    if isinstance(batch, dict):
        unread = [key for key in fields if key not in chosen and _is_text(batch[key])]
        if unread and len(unread) + len(chosen) < len(fields):
            log.info("Fields of %s that are not numbers are left out: %s.", where, ", ".join(unread))
            fields = [key for key in fields if key not in unread]
    if len(fields) <= len(chosen):
        raise InputError(f"Rows of {where} hold nothing besides the target. Give (features, targets).")
    return RowForm(tuple(fields), chosen)


def _usual_target(batch: dict[str, Any], where: str) -> tuple[str, ...]:
    """A wrong guess would hand the true target to the model as an input, so any doubt is an error."""
    found: list[tuple[str, ...]] = [names for names in USUAL_TARGETS if set(names) <= batch.keys()]
    # Beside several other fields, a mask may be an input, as an attention mask is.
    if not found and "mask" in batch and sum(not _is_text(field) for field in batch.values()) == 2:
        found = [("mask",)]
    if len(found) == 1:
        return found[0]
    remedy = suggest("", batch)
    if not found and "input_ids" in batch:
        remedy += " To predict each next token, add labels: a copy of input_ids with -100 for the padding."
    raise InputError(f"Say with target= which field of {where} is the target. {remedy}")


def _is_text(field: Any) -> bool:
    first = field.flat[:1].tolist() if isinstance(field, np.ndarray) else []
    return not all(isinstance(value, int | float) for value in first)
