"""What a site tells the server about its table. It comes from another machine, so it is checked in full."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from flce.data.checked import Checked, require
from flce.data.columns.inference import NumberPattern
from flce.data.columns.outliers import NEAR_CODES
from flce.data.encoding import EmbeddedEncoding, Mean, are_distinct
from flce.data.limits import MAX_CELLS, MAX_WIDTH
from flce.data.name_order import label_key
from flce.data.read.headers import header_key

MOST_GROUPS = 500_000
"""More would not fit in a message."""
Count = Annotated[int, Field(strict=True, ge=0, le=2 * MAX_CELLS)]
"""Rows of a client's table and its test file."""
LooksLike = Literal["id", "dates", "text"] | None


class Moments(Checked):
    """Of the training rows that hold a number."""

    count: Annotated[Count, Field(ge=1)]
    mean: Mean
    squares: Annotated[float, Field(strict=True, ge=0, le=1e220)]
    """The sum of squared differences from the mean."""
    commonest: Count = 1
    """How many hold the commonest number, which is not told."""
    codes: Annotated[dict[int, Count], Field(max_length=len(NEAR_CODES))] = Field({})
    """How many hold each usual code for missing, if enough do."""
    stray: int | None = None
    """The one of those that stands apart from the other numbers."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.stray in (None, *self.codes), "the stray code is not counted")
        return self


class NumberSummary(Checked):
    """A column read as numbers."""

    pattern: NumberPattern
    missing: Count
    """Training rows without a number."""
    moments: Moments | None
    """None if there is no number, or the client withholds them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        filled, distinct = self.pattern.filled, self.pattern.distinct
        require(min(filled, distinct) >= 0 and max(filled, distinct) <= 2 * MAX_CELLS, "a count is absurd")
        return self


class Label(Checked):
    text: str
    in_training: StrictBool
    """Whether some training row has it."""
    rows: Count | None = None
    """How many do, if the client shares label counts."""
    spellings: dict[str, Count] = Field({})
    """The rows of each spelling that enough rows share, if the client shares label counts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.rows is None or bool(self.rows) == self.in_training, "rows contradicts in_training")
        keys = set(map(label_key, self.spellings))
        require(keys <= {label_key(self.text)}, "a spelling is of another label")
        return self


class LabelSummary(Checked):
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
        require(are_distinct([label.text for label in self.labels]), "a label is repeated")
        require(len(self.labels) <= self.distinct <= self.filled, "there are more labels than rows")
        return self


class ColumnSummary(Checked):
    """A column in each reading that the other clients' tables may call for. An ignored one has none."""

    name: str
    numbers: NumberSummary | None = None
    codes: LabelSummary | None = None
    """Numbers as labels, so that 1 and 1.0 are one."""
    words: LabelSummary | None = None
    embedded: EmbeddedEncoding | None = None
    looks_like: LooksLike = None
    """If set, the client names none of its values."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        codes = self.codes.labels if self.codes else ()
        require(all(math.isfinite(float(label.text)) for label in codes), "a code is not a number")
        require(self.codes is None or self.words is not None, "codes must also be given as words")
        return self


class Description(Checked):
    """All that one client tells about its table."""

    n_rows: Annotated[Count, Field(ge=1)]
    """Training rows."""
    n_test_rows: Count
    has_test_file: StrictBool = False
    min_label_rows: Count = 1
    """The fewest rows that stand behind anything that it tells."""
    n_unlabelled_rows: Count
    """Rows that are left out because they have no target."""
    target: ColumnSummary
    columns: Annotated[tuple[ColumnSummary, ...], Field(max_length=MAX_WIDTH)]
    absent: tuple[str, ...] = ()
    """Columns that the settings name and the client's file lacks."""
    has_extreme_targets: StrictBool = False
    """Whether a few far values set the scale of its own targets, if it tells their mean."""
    groups: Annotated[tuple[int, ...], Field(max_length=MOST_GROUPS)] | None = None
    """A sorted hash of each of its groups, if the latest ones are held out and the client shares them."""

    def column(self, name: str) -> ColumnSummary | None:
        key = header_key(name)
        return next((each for each in (self.target, *self.columns) if header_key(each.name) == key), None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns = (self.target, *self.columns)
        require(len({header_key(column.name) for column in columns}) == len(columns), "a column is repeated")
        require(bool(self.target.numbers or self.target.words), "the target is not described")
        for column in columns:
            problem = f"the counts of {column.name!r} do not add up to the rows"
            if numbers := column.numbers:
                filled = self.n_rows - numbers.missing
                require(0 <= filled <= numbers.pattern.filled, problem)
                require(numbers.moments is None or numbers.moments.count == filled, problem)
            for summary in filter(None, (column.codes, column.words)):
                labelled = sum(label.rows or 0 for label in summary.labels)
                require(summary.missing + labelled <= self.n_rows, problem)
        return self
