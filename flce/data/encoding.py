"""The encoding of a table: how each column becomes features, and the target a class or a number.

Results store it and sites receive it, so it is checked in full when it is read.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, StrictBool, model_validator

from flce.core.tasks import AnyTask, Task
from flce.data.checked import Checked, require
from flce.data.limits import MAX_CLASSES, MAX_FOLDS, MAX_WIDTH
from flce.data.name_order import label_key
from flce.data.schema import EXAMPLE_ROWS, Column, Schema

FORMAT = 1

Medium = Literal["text", "image"]
Mean = Annotated[float, Field(strict=True, ge=-1e101, le=1e101)]
Deviation = Annotated[float, Field(strict=True, gt=0, le=1e110)]


def are_distinct(labels: Sequence[str]) -> bool:
    return len(set(map(label_key, labels))) == len(labels)


class EmbeddedEncoding(Checked):
    """A column of texts or images, as a pretrained encoder's vectors."""

    medium: Medium
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """Of the encoder's files."""
    width: Annotated[int, Field(strict=True, ge=1, le=MAX_WIDTH)]


class NumberEncoding(Checked):
    mean: Mean
    deviation: Deviation


class LabelEncoding(Checked):
    are_codes: StrictBool
    """Whether cells are read as numbers before they are compared with the labels."""
    labels: tuple[str, ...]
    positions: tuple[Annotated[int, Field(strict=True, ge=-1, lt=MAX_WIDTH)], ...]
    """The feature of each label, and last that of missing; -1 stands for none."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = len(self.labels) + 1
        require(len(self.positions) == needed, "each label needs a position, and so does missing")
        require(are_distinct(self.labels), "a label is repeated")
        return self


FeatureEncoding = NumberEncoding | LabelEncoding | EmbeddedEncoding
_KINDS = {NumberEncoding: "number", LabelEncoding: "category", EmbeddedEncoding: "embedded"}


class Encoding(Checked):
    """How every client turns its rows into features and targets."""

    format: Annotated[int, Field(strict=True, ge=FORMAT, le=FORMAT)] = FORMAT
    task: Task
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)] = ()
    classes_are_codes: StrictBool = False
    target_mean: Mean = 0.0
    target_scale: Deviation = 1.0
    time: str | None = None
    """The column of survival times. The target is then binary, and its positive class is the event."""
    width: Annotated[int, Field(strict=True, ge=1, le=MAX_WIDTH)]
    columns: tuple[Column, ...]
    """The target, the columns that become features, and then those that are left out."""
    features: tuple[FeatureEncoding, ...]
    """One for each column that becomes features."""

    @property
    def used(self) -> list[tuple[Column, FeatureEncoding]]:
        return list(zip(self.columns[1:], self.features, strict=False))

    @property
    def model_task(self) -> AnyTask:
        return "survival" if self.time else self.task

    @property
    def model_classes(self) -> tuple[str, ...]:
        return () if self.time else self.classes

    @property
    def model_schema(self) -> Schema:
        """What a model must know about the encoded rows, with zeros as the example."""
        return Schema(
            self.model_task,
            np.zeros((EXAMPLE_ROWS, self.width), np.float32),
            self.model_classes,
            self.target_scale,
            target_shape=(2,) if self.time else (),
            target_mean=self.target_mean,
        )

    def encode_targets(self, values: np.ndarray, times: np.ndarray | None) -> np.ndarray:
        """Standardise amounts, and put events beside their times. Class numbers stay as they are."""
        if times is not None:
            return np.column_stack([times, values]).astype(np.float32)
        if self.task != "regression":
            return values
        return ((values - self.target_mean) / self.target_scale).astype(np.float32)

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.classes)
        fits = {"regression": count == 0, "binary": count == 2, "multiclass": count >= 2}[self.task]
        require(fits and are_distinct(self.classes), "the classes do not fit the task")
        require(self.time is None or self.task == "binary", "events must have two classes")
        kinds = ["target", *(_KINDS[type(feature)] for feature in self.features)]
        kinds += ["ignored"] * (len(self.columns) - len(kinds))
        require([column.kind for column in self.columns] == kinds, "the columns do not fit the features")
        require(all(min(c.width, c.missing) >= 0 for c in self.columns), "a count is negative")
        for column, feature in self.used:
            if isinstance(feature, LabelEncoding):
                widths = [max(0, *feature.positions) + 1]
            else:
                widths = [1, 2] if isinstance(feature, NumberEncoding) else [feature.width]
            require(column.width in widths, f"the width of {column.name!r} is wrong")
        totals = {sum(column.width for column in self.columns), sum(column.width for column, _ in self.used)}
        require(totals == {self.width}, "the columns' widths do not add up")
        return self


class SavedEncoding(Encoding):
    """An encoding as a result keeps it, with what a later period needs to arrive at the same test set."""

    other_folds: Annotated[tuple[Encoding, ...], Field(max_length=MAX_FOLDS)] = ()
    test_digest: str | None = None
    tested_clients: tuple[str, ...] = ()
    """The named clients from whose rows flce held the test set out."""

    @classmethod
    def of(cls, encoding: Encoding, **more: Any) -> "SavedEncoding":
        fields = {name: getattr(encoding, name) for name in Encoding.model_fields}
        return cls.model_construct(**fields, **more)

    def alone(self) -> Encoding:
        """Return the encoding without what it says of other folds and of the test set."""
        return Encoding.model_construct(**{name: getattr(self, name) for name in Encoding.model_fields})

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        def layout(fold: Encoding) -> object:
            return fold.task, fold.classes, [(column.name, column.kind) for column, _ in fold.used]

        require(all(layout(fold) == layout(self) for fold in self.other_folds), "the folds' columns differ")
        return self
