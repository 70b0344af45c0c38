"""How early the rows of a rare class come when a binary model ranks all rows."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from flce.core.options import Bounds
from flce.scoring.metrics.metric import Metric, SummedMetric
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.sums import Sums, ratio

Sought = Literal["positive", "negative"]


@dataclass(frozen=True)
class _Ranking(SummedMetric):
    reads, needs_two_targets = "histograms", True
    tasks = ("binary",)

    of: Sought

    def sum_outputs(self, outputs: Outputs) -> Sums:
        return outputs.count_in_bins(sought=int(self.of == "positive"))

    def _bins(self, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        """Return the counts of the sought rows and of the others, from the most suspect bin down."""
        negatives, positives = sums["histograms"][..., 0, :], sums["histograms"][..., 1, :]
        if self.of == "positive":
            return positives[..., ::-1], negatives[..., ::-1]
        return negatives, positives


class AveragePrecision(_Ranking):
    """The mean, over the sought rows, of the share of sought rows among those that score at least as high."""

    name = "average-precision"
    meaning = "how few false alarms come before the true cases in its ranking, from 0 to 1"

    @classmethod
    def build(cls, classes: tuple[str, ...], *, of: Sought = "positive") -> Metric:
        return cls(of)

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
    meaning = "the part of the true cases that it finds at a set rate of false alarms"

    rate: float

    @classmethod
    def build(
        cls,
        classes: tuple[str, ...],
        *,
        rate: Annotated[float, Bounds(gt=0, lt=1)] = 0.01,
        of: Sought = "positive",
    ) -> Metric:
        return cls(of, rate)

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        all_sought, others = self._bins(total)
        left = self.rate * others.sum(axis=-1, keepdims=True) - (others.cumsum(axis=-1) - others)
        found = np.where(others > 0, ratio(left, others), left > -1e-9).clip(0, 1)
        return ratio((self._bins(part)[0] * (1 - found)).sum(axis=-1), all_sought.sum(axis=-1))
