"""A user's own test metric."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flce.core.errors import InputError
from flce.core.options import describe, name_of
from flce.core.tasks import DENSE_TASKS, TASK_METRICS, TEST_METRICS
from flce.core.user_code import blame, resolve
from flce.data.schema import Schema
from flce.models.fingerprint import code_digest
from flce.scoring.metrics.metric import Metric

TAKEN = (*TEST_METRICS, "volume", "members", "coalition", "repeat", "round", "utility", "seconds", "trained")
"""The names of utilities that a function can have, and of the other columns of a valuation's record."""


class OwnMetric(Metric):
    """Calls `function(outputs, targets)` with CPU tensors, for a number of which more is better.

    Outputs are (rows, columns) for classes, or for several labels or amounts. A single output is (rows,),
    since (rows, 1) would broadcast against the targets with no error.
    """

    def __init__(self, choice: str | Callable[..., Any], schema: Schema) -> None:
        self.function = resolve("metric", choice)
        self._label = describe(choice)
        self._schema = schema
        name = name_of(self.function).strip("<>")
        self.name = f"own-{name}" if name in (*TAKEN, *TASK_METRICS[schema.task]) else name

    @property
    def fingerprint(self) -> str:
        return code_digest(self.function)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        """A diverged model scores NaN, and is not shown to the function."""
        if self._schema.task in DENSE_TASKS:  # Each row's summary ends in the result of `by_row`.
            return outputs[..., -1].mean(dim=1, dtype=torch.float64)
        targets = targets.cpu()
        scores = [self._checked_score(model, targets) for model in outputs.cpu()]
        return torch.tensor(scores, dtype=torch.float64, device=outputs.device)

    def by_row(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Score one model's logits (rows, positions, classes) on masks or tokens, each as a batch of one."""
        if self._schema.task == "segmentation":
            if self._schema.n_outputs == 1:
                logits = logits.diff(dim=2).view(targets.shape)
            else:
                logits = logits.mT.unflatten(2, targets.squeeze(1).shape[1:])
        rows = zip(logits.cpu().split(1), targets.long().cpu().split(1), strict=True)
        return logits.new_tensor([self._checked_score(*row) for row in rows])

    def best_constant(self, usual: Tensor, targets: Tensor, schema: Schema) -> tuple[Tensor, float] | None:
        """Masks and tokens have none, nor has a function that is undefined for constants."""
        if schema.task in DENSE_TASKS:
            return None
        # A function may ask for more confidence than one half.
        constants = [*usual, *16 * usual] if schema.task in ("binary", "multiclass", "multilabel") else usual
        scores = [self._score(constant.expand(len(targets), -1), targets) for constant in constants]
        best = max(filter(math.isfinite, scores), default=None)
        return None if best is None else (constants[scores.index(best)], best)

    def _checked_score(self, outputs: Tensor, targets: Tensor) -> float:
        if not outputs.isfinite().all():
            return math.nan
        if not math.isfinite(score := self._score(outputs, targets)):
            raise InputError(
                f"The metric {self._label} returns {score} for a model with finite outputs. "
                "Let it return a number for every model, even one that predicts a single class."
            )
        return score

    def _score(self, outputs: Tensor, targets: Tensor) -> float:
        if self._schema.task in ("binary", "regression", "survival"):
            outputs = outputs[:, 0]
        elif self._schema.task == "multioutput":
            outputs = outputs.reshape(targets.shape)
        remedy = (
            f"It is given outputs {tuple(outputs.shape)} and targets {tuple(targets.shape)}, "
            "as tensors, and must return one number."
        )
        with blame(f"The metric {self._label}", remedy):
            # Copies, since the function may change its arguments.
            return float(self.function(outputs.clone(memory_format=torch.contiguous_format), targets.clone()))


def make_metric(choice: str | Callable[..., Any] | None, schema: Schema) -> Metric | None:
    """Return the one metric that is scored beside the task's usual ones, if the `metric` setting has one."""
    return choice if choice is None or isinstance(choice, Metric) else OwnMetric(choice, schema)
