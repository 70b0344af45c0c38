"""A user's own test metric."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.core.options import describe, name_of
from flce.core.tasks import TEST_METRICS
from flce.core.user_code import blame, resolve
from flce.data.schema import Schema
from flce.training.metrics import constant_outputs

TAKEN = (
    *TEST_METRICS,
    "members",
    "coalition",
    "repeat",
    "round",
    "utility",
    "seconds",
    "trained",
    "volume",  # The one built-in utility whose name a function can have.
)
"""The names of other utilities, and of the other columns of a valuation's record."""


class OwnMetric:
    """Calls `function(outputs, targets)` with CPU tensors, for a number of which more is better.

    Outputs are (rows, classes) in a multi-class task. Otherwise they are (rows,) like the targets, since
    (rows, 1) would broadcast against them with no error.
    """

    def __init__(self, choice: str | Callable[..., Any], schema: Schema) -> None:
        self.function = resolve("metric", choice)
        self._label = describe(choice)
        self._schema = schema
        name = name_of(self.function).strip("<>")
        self.name = f"own-{name}" if name in TAKEN else name

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Score outputs (models, rows, outputs) as float64 (models,). A diverged model scores NaN."""
        scores, targets = [], targets.cpu()
        for model in outputs.cpu():
            finite = bool(model.isfinite().all())
            scores.append(self._score(model, targets) if finite else math.nan)
            if finite and not math.isfinite(scores[-1]):
                raise InputError(
                    f"The metric {self._label} returns {scores[-1]} for a model with finite outputs. "
                    "Let it return a number for every model, even one that predicts a single class."
                )
        return torch.tensor(scores, dtype=torch.float64, device=outputs.device)

    def constant_score(self, targets: Tensor) -> float:
        """Return the best score of a constant: the class shares or one class, or the mean or median.

        It is NaN if the metric is undefined for them all, as a correlation is.
        """
        constants = constant_outputs(targets, self._schema)
        if self._schema.task != "regression":  # A metric may ask for more confidence than one half.
            constants = torch.cat([constants, 16 * constants])
        scores = [self._score(constant.expand(len(targets), -1), targets) for constant in constants]
        return max(filter(math.isfinite, scores), default=math.nan)

    def _score(self, outputs: Tensor, targets: Tensor) -> float:
        outputs = outputs if self._schema.task == "multiclass" else outputs[:, 0]
        remedy = (
            f"It is given outputs {tuple(outputs.shape)} and targets {tuple(targets.shape)}, "
            "as tensors, and must return one number."
        )
        with blame(f"The metric {self._label}", remedy):
            # Copies, since the function may change its arguments.
            return float(self.function(outputs.clone(memory_format=torch.contiguous_format), targets.clone()))
