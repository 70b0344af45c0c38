"""What a model must know about the data, without any client's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flce.core.tasks import Task

EXAMPLE_ROWS = 5
"""More than one, and a count that few models will also have as a width."""


@dataclass(frozen=True, eq=False)
class Schema:
    task: Task
    example: np.ndarray
    """Features (EXAMPLE_ROWS, ...) to try a model on. A server that holds no rows uses zeros."""
    classes: tuple[str, ...] = ()
    target_scale: float = 1.0
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.example.shape[1:]

    @property
    def n_outputs(self) -> int:
        """A logit per class in a multi-class task, else one number."""
        return len(self.classes) if self.task == "multiclass" else 1
