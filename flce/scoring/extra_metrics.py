"""The test metrics for rare outcomes, which are scored only when they are the utility."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np

from flce.core.errors import InputError, suggest
from flce.core.options import Bounds
from flce.scoring.formulas import Formula, Sums, mean_over_classes, ratio
from flce.scoring.sums import sums_of_all_rows

if TYPE_CHECKING:
    from torch import Tensor

Sought = Literal["positive", "negative"]
Costs = Annotated[float, Bounds(ge=0)] | dict[str | int, Annotated[float, Bounds(ge=0)]]


@dataclass(frozen=True)
class ExtraMetric(ABC):
    """Its `repr` goes into the cache key."""

    name: ClassVar[str]
    best: ClassVar[float] = 1.0

    @abstractmethod
    def shortfall(self, part: Sums, total: Sums) -> np.ndarray: ...

    @property
    def formula(self) -> Formula:
        return Formula(self.best, self.shortfall)

    @property
    def sought_class(self) -> int | None:
        """For a metric that reads `histograms`: the class at whose outputs it needs the bins to be cut."""
        return None

    def __call__(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """Score outputs (models, rows, outputs) as float64 (models,). A diverged model scores NaN."""
        import torch  # A table of utilities is valued without it.

        values = outputs.cpu().numpy()
        scores = self.formula.score(sums_of_all_rows(values, targets.cpu().numpy(), self.sought_class))[:, 0]
        return torch.tensor(
            np.where(np.isfinite(values).all(axis=(1, 2)), scores, np.nan), device=outputs.device
        )


@dataclass(frozen=True)
class BalancedAccuracy(ExtraMetric):
    name = "balanced-accuracy"

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return mean_over_classes(ratio(part["actual"] - part["hits"], total["actual"]), total)


@dataclass(frozen=True)
class Cost(ExtraMetric):
    """Minus the cost of the errors that a model makes on `cases` rows."""

    name, best = "cost", 0.0
    miss: tuple[float, ...]
    """By class: the cost when a row of it is named otherwise."""
    false_alarm: tuple[float, ...]
    """By class: the cost when a row of another class is named so."""
    cases: float

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        misses, false_alarms = part["actual"] - part["hits"], part["named"] - part["hits"]
        return (misses @ self.miss + false_alarms @ self.false_alarm) * self.cases / total["rows"]


@dataclass(frozen=True)
class _Ranking(ExtraMetric):
    of: Sought

    @property
    def sought_class(self) -> int:
        return int(self.of == "positive")

    def _bins(self, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts of the sought rows and of the others, from the most suspect bin down."""
        negatives, positives = sums["histograms"][..., 0, :], sums["histograms"][..., 1, :]
        return (positives[..., ::-1], negatives[..., ::-1]) if self.sought_class else (negatives, positives)


@dataclass(frozen=True)
class AveragePrecision(_Ranking):
    """The mean, over the sought rows, of the share of sought rows among those that score at least as high."""

    name = "average-precision"

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        """Each false alarm at or above a sought row costs precision. The two rows share that equally."""
        (sought, others), (all_sought, all_others) = self._bins(part), self._bins(total)
        false_alarms = all_others.cumsum(axis=-1)
        alarms = all_sought.cumsum(axis=-1) + false_alarms
        lost = ratio(sought * false_alarms + all_sought * others.cumsum(axis=-1), alarms)
        return ratio(lost.sum(axis=-1) / 2, all_sought.sum(axis=-1))


@dataclass(frozen=True)
class RecallAtFalseAlarmRate(_Ranking):
    """The share of sought rows found when `rate` of the others raise an alarm. Ties are broken at random."""

    name = "recall-at-false-alarm-rate"
    rate: float

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        all_sought, others = self._bins(total)
        left = self.rate * others.sum(axis=-1, keepdims=True) - (others.cumsum(axis=-1) - others)
        found = np.where(others > 0, ratio(left, others), left > -1e-9).clip(0, 1)
        return ratio((self._bins(part)[0] * (1 - found)).sum(axis=-1), all_sought.sum(axis=-1))


def average_precision(classes: tuple[str, ...], *, of: Sought = "positive") -> ExtraMetric:
    _need_two(classes, AveragePrecision.name)
    return AveragePrecision(of)


def recall_at_false_alarm_rate(
    classes: tuple[str, ...], *, rate: Annotated[float, Bounds(gt=0, lt=1)] = 0.01, of: Sought = "positive"
) -> ExtraMetric:
    _need_two(classes, RecallAtFalseAlarmRate.name)
    return RecallAtFalseAlarmRate(of, rate)


def balanced_accuracy(classes: tuple[str, ...]) -> ExtraMetric:
    return BalancedAccuracy()


def cost(
    classes: tuple[str, ...],
    *,
    miss: Costs = 0.0,
    false_alarm: Costs = 0.0,
    cases: Annotated[float, Bounds(gt=0)] = 1.0,
) -> ExtraMetric:
    """A single number is the cost for the positive class, or with more than two classes for each of them."""
    metric = Cost(_by_class(miss, classes), _by_class(false_alarm, classes), cases)
    if not any(metric.miss + metric.false_alarm):
        raise InputError(
            "The utility cost needs to know what errors cost. Add, for example, "
            "--utility-option miss=500 --utility-option false-alarm=20."
        )
    return metric


EXTRA_METRICS: dict[str, Callable[..., ExtraMetric]] = {
    AveragePrecision.name: average_precision,
    BalancedAccuracy.name: balanced_accuracy,
    RecallAtFalseAlarmRate.name: recall_at_false_alarm_rate,
    Cost.name: cost,
}
"""Each is given the labels of the classes. Its keyword-only parameters are the utility's options."""


def _need_two(classes: tuple[str, ...], name: str) -> None:
    if len(classes) != 2:
        raise InputError(
            f"The utility {name} needs two classes, and the target has {len(classes)}. "
            "Choose balanced-accuracy, macro-f1, auc or cost."
        )


def _by_class(costs: float | Mapping[str | int, float], classes: tuple[str, ...]) -> tuple[float, ...]:
    if not isinstance(costs, Mapping):
        return (0.0, float(costs)) if len(classes) == 2 else (float(costs),) * len(classes)
    by_label = {str(label): float(value) for label, value in costs.items()}
    for label in sorted(by_label.keys() - set(classes))[:1]:
        raise InputError(f"A cost is given for {label!r}, which is not a class. {suggest(label, classes)}")
    return tuple(by_label.get(label, 0.0) for label in classes)
