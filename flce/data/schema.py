"""What the data are like, without any client's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from flce.core.tasks import METRICS, AnyTask
from flce.data.lazy import ModelInputs, first_array
from flce.data.row_form import RowForm

EXAMPLE_ROWS = 5
"""More than one, and a count that few models will also have as a width."""


@dataclass(frozen=True)
class Column:
    """How one column of a table was read."""

    name: str
    kind: str
    """Such as "number", "category", "target" or "ignored"."""
    width: int = 0
    """How many encoded features it became; features follow the order of the columns."""
    missing: int = 0
    detail: str = ""


@dataclass(frozen=True, eq=False)
class Schema:
    """What a model must know about the data."""

    task: AnyTask
    example: ModelInputs
    """Features (EXAMPLE_ROWS, ...) to try a model on. A server that holds no rows uses zeros."""
    classes: tuple[str, ...] = ()
    target_scale: float = 1.0
    defaults: Mapping[str, Any] = field(default_factory=dict)
    form: RowForm = field(default_factory=RowForm)
    target_shape: tuple[int, ...] = ()
    """The shape of one row's target."""
    target_width: int = 0
    """If the target is an array: how many outputs it needs, for a row or for each of its positions."""
    is_lazy: bool = False
    """Whether some rows are read only a batch at a time."""
    target_mean: float = 0.0
    """What was subtracted from a regression's targets, before they were divided by `target_scale`."""

    @property
    def is_plain(self) -> bool:
        """Whether every client's features are one array in memory, and a target is one class or number."""
        return self.task in METRICS and not self.is_lazy

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row or, if it has several fields, of the first."""
        return first_array(self.example).shape[1:]

    @property
    def n_outputs(self) -> int:
        """A logit per class in a multi-class task, `target_width` for an array, else one number."""
        return self.target_width or (len(self.classes) if self.task == "multiclass" else 1)
