"""What a client tells the server about its table, and the encoding that the server sends back.

Both come from another machine, so they are checked in full when they are read.
"""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from flce.core.tasks import Task
from flce.data.columns.inference import NumberPattern
from flce.data.federation import Column
from flce.data.limits import MAX_CELLS, MAX_CLASSES, MAX_FOLDS, MAX_WIDTH
from flce.data.read.cells import fold
from flce.data.read.headers import header_key

FORMAT = 1

Count = Annotated[int, Field(strict=True, ge=0, le=2 * MAX_CELLS)]
"""Rows of a client's table and its test file."""
Mean = Annotated[float, Field(strict=True, ge=-1e101, le=1e101)]
Deviation = Annotated[float, Field(strict=True, gt=0, le=1e110)]


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


class _Message(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Moments(_Message):
    """Of the training rows that hold a number."""

    count: Annotated[Count, Field(ge=1)]
    mean: Mean
    squares: Annotated[float, Field(strict=True, ge=0, le=1e220)]
    """The sum of squared differences from the mean."""


class NumberSummary(_Message):
    """A column read as numbers."""

    pattern: NumberPattern
    missing: Count
    """Training rows without a number."""
    moments: Moments | None
    """None if there is no number, or the client withholds them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        filled, distinct = self.pattern.filled, self.pattern.distinct
        _require(min(filled, distinct) >= 0 and max(filled, distinct) <= 2 * MAX_CELLS, "a count is absurd")
        return self


class Label(_Message):
    text: str
    in_training: StrictBool
    """Whether some training row has it."""
    rows: Count | None = None
    """How many do, if the client shares label counts."""
    spellings: dict[str, Count] = {}
    """The rows of each spelling that enough rows share, if the client shares label counts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(self.rows is None or bool(self.rows) == self.in_training, "rows contradicts in_training")
        _require(all(fold(s) == fold(self.text) for s in self.spellings), "a spelling is of another label")
        return self


class LabelSummary(_Message):
    """A column read as labels."""

    labels: tuple[Label, ...]
    """Those that the client is willing to name."""
    distinct: Count
    """How many labels it has, named or not."""
    filled: Count
    missing: Count
    """Training rows without a label."""

    @property
    def unnamed(self) -> int:
        return self.distinct - len(self.labels)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(len({fold(label.text) for label in self.labels}) == len(self.labels), "a label is repeated")
        _require(len(self.labels) <= self.distinct <= self.filled, "there are more labels than rows")
        return self


class EmbeddedEncoding(_Message):
    """A column of texts or images, as a pretrained encoder's vectors."""

    medium: Literal["text", "image"]
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """Of the encoder's files."""
    width: Annotated[int, Field(strict=True, ge=1, le=MAX_WIDTH)]


class ColumnSummary(_Message):
    """A column in each reading that the other clients' tables may call for. An ignored one has none."""

    name: str
    numbers: NumberSummary | None = None
    codes: LabelSummary | None = None
    """Numbers as labels, so that 1 and 1.0 are one."""
    words: LabelSummary | None = None
    embedded: EmbeddedEncoding | None = None
    looks_like: Literal["id", "dates", "text"] | None = None
    """If set, the client names none of its values."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        codes = self.codes.labels if self.codes else ()
        _require(all(math.isfinite(float(label.text)) for label in codes), "a code is not a number")
        _require(self.codes is None or self.words is not None, "codes must also be given as words")
        return self


class Description(_Message):
    """All that one client tells about its table."""

    n_rows: Annotated[Count, Field(ge=1)]
    """Training rows."""
    n_test_rows: Count
    n_unlabelled_rows: Count
    """Rows that are left out because they have no target."""
    target: ColumnSummary
    columns: Annotated[tuple[ColumnSummary, ...], Field(max_length=MAX_WIDTH)]
    absent: tuple[str, ...] = ()
    """Columns that the settings name and the client's file lacks."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns = (self.target, *self.columns)
        _require(len({header_key(column.name) for column in columns}) == len(columns), "a column is repeated")
        _require(bool(self.target.numbers or self.target.words), "the target is not described")
        for column in columns:
            problem = f"the counts of {column.name!r} do not add up to the rows"
            if numbers := column.numbers:
                filled = self.n_rows - numbers.missing
                _require(0 <= filled <= numbers.pattern.filled, problem)
                _require(numbers.moments is None or numbers.moments.count == filled, problem)
            for summary in filter(None, (column.codes, column.words)):
                _require(
                    summary.missing + sum(label.rows or 0 for label in summary.labels) <= self.n_rows, problem
                )
        return self


class NumberEncoding(_Message):
    mean: Mean
    deviation: Deviation


class LabelEncoding(_Message):
    are_codes: StrictBool
    """Whether cells are read as numbers before they are compared with the labels."""
    labels: tuple[str, ...]
    positions: tuple[Annotated[int, Field(strict=True, ge=-1, lt=MAX_WIDTH)], ...]
    """The feature of each label, and last that of missing; -1 stands for none."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(
            len(self.positions) == len(self.labels) + 1, "each label needs a position, and so does missing"
        )
        _require(len(set(map(fold, self.labels))) == len(self.labels), "a label is repeated")
        return self


FeatureEncoding = NumberEncoding | LabelEncoding | EmbeddedEncoding
_KINDS = {NumberEncoding: "number", LabelEncoding: "category", EmbeddedEncoding: "embedded"}


class Encoding(_Message):
    """How every client turns its rows into features and targets."""

    format: Annotated[int, Field(strict=True, ge=FORMAT, le=FORMAT)] = FORMAT
    task: Task
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)] = ()
    classes_are_codes: StrictBool = False
    target_mean: Mean = 0.0
    target_scale: Deviation = 1.0
    width: Annotated[int, Field(strict=True, ge=1, le=MAX_WIDTH)]
    columns: tuple[Column, ...]
    """The target, the columns that become features, and then those that are left out."""
    features: tuple[FeatureEncoding, ...]
    """One for each column that becomes features."""

    @property
    def used(self) -> list[tuple[Column, FeatureEncoding]]:
        return list(zip(self.columns[1:], self.features, strict=False))

    def scale_targets(self, values: np.ndarray) -> np.ndarray:
        """Standardise a regression target. Class numbers stay as they are."""
        if self.task != "regression":
            return values
        return ((values - self.target_mean) / self.target_scale).astype(np.float32)

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.classes)
        fits = {"regression": count == 0, "binary": count == 2, "multiclass": count >= 2}[self.task]
        _require(fits and len(set(map(fold, self.classes))) == count, "the classes do not fit the task")
        kinds = ["target", *(_KINDS[type(feature)] for feature in self.features)]
        kinds += ["ignored"] * (len(self.columns) - len(kinds))
        _require([column.kind for column in self.columns] == kinds, "the columns do not fit the features")
        _require(all(min(c.width, c.missing) >= 0 for c in self.columns), "a count is negative")
        for column, feature in self.used:
            if isinstance(feature, LabelEncoding):
                widths = [max(0, *feature.positions) + 1]
            else:
                widths = [1, 2] if isinstance(feature, NumberEncoding) else [feature.width]
            _require(column.width in widths, f"the width of {column.name!r} is wrong")
        totals = {sum(column.width for column in self.columns), sum(column.width for column, _ in self.used)}
        _require(totals == {self.width}, "the columns' widths do not add up")
        return self


class SavedEncoding(Encoding):
    """An encoding as a result keeps it, with what a later period needs to arrive at the same test set."""

    other_folds: Annotated[tuple[Encoding, ...], Field(max_length=MAX_FOLDS)] = ()
    test_digest: str | None = None
    tested_clients: tuple[str, ...] = ()
    """The named clients from whose rows flce held the test set out."""

    @classmethod
    def of(cls, encoding: Encoding, **more: Any) -> "SavedEncoding":
        return cls.model_construct(
            **{name: getattr(encoding, name) for name in Encoding.model_fields}, **more
        )

    def alone(self) -> Encoding:
        """Return the encoding without what it says of other folds and of the test set."""
        return Encoding.model_construct(**{name: getattr(self, name) for name in Encoding.model_fields})

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        def layout(fold: Encoding) -> object:
            return fold.task, fold.classes, [(column.name, column.kind) for column, _ in fold.used]

        _require(all(layout(fold) == layout(self) for fold in self.other_folds), "the folds' columns differ")
        return self
