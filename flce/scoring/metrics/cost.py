"""What a model's mistakes cost, in the user's own unit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from flce.core.errors import InputError, suggest
from flce.core.options import Bounds
from flce.scoring.metrics.metric import Metric, SummedMetric
from flce.scoring.sums.sums import Sums

Costs = Annotated[float, Bounds(ge=0)] | dict[str | int, Annotated[float, Bounds(ge=0)]]


@dataclass(frozen=True)
class Cost(SummedMetric):
    """Minus the cost of the errors that a model makes on `cases` rows."""

    name, is_negated = "cost", True
    meaning = "what its mistakes cost, with a minus sign. A contribution is therefore money saved"
    tasks = ("binary", "multiclass")

    miss: tuple[float, ...]
    """By class: the cost when a row of it is named otherwise."""
    false_alarm: tuple[float, ...]
    """By class: the cost when a row of another class is named so."""
    cases: float

    @classmethod
    def build(
        cls,
        classes: tuple[str, ...],
        *,
        miss: Costs = 0.0,
        false_alarm: Costs = 0.0,
        cases: Annotated[float, Bounds(gt=0)] = 1.0,
    ) -> Metric:
        """A single number is the cost for the positive class, or with more than two classes for each."""
        metric = cls(_by_class(miss, classes), _by_class(false_alarm, classes), cases)
        if not any(metric.miss + metric.false_alarm):
            raise InputError(
                "The utility cost needs to know what errors cost. Add, for example, "
                "--utility-option miss=500 --utility-option false-alarm=20."
            )
        return metric

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        misses, false_alarms = part["actual"] - part["hits"], part["named"] - part["hits"]
        return (misses @ self.miss + false_alarms @ self.false_alarm) * self.cases / total["rows"]


def _by_class(costs: float | Mapping[str | int, float], classes: tuple[str, ...]) -> tuple[float, ...]:
    if not isinstance(costs, Mapping):
        return (0.0, float(costs)) if len(classes) == 2 else (float(costs),) * len(classes)
    by_label = {str(label): float(value) for label, value in costs.items()}
    for label in sorted(by_label.keys() - set(classes))[:1]:
        raise InputError(f"A cost is given for {label!r}, which is not a class. {suggest(label, classes)}")
    return tuple(by_label.get(label, 0.0) for label in classes)
