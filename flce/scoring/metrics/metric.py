"""What a test metric declares.

To add one, put a subclass in a file of this folder. It is then a `--utility` for every kind of model,
wherever the test rows are. `RowMetric` is the simplest base: it needs `name`, `meaning`, `tasks`, `reads` and
`by_row`, and for a regression `sum_constants` (see `MeanAbsoluteError`). These files import torch only inside
functions, since a table of utilities is valued without it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from flce.core.tasks import AnyTask
from flce.data.schema import Schema
from flce.scoring.sums.outputs import Outputs
from flce.scoring.sums.row_sets import undivided
from flce.scoring.sums.sums import Sums
from flce.scoring.sums.targets import TargetSummary, summarise_targets

if TYPE_CHECKING:
    from torch import Tensor


class Metric(ABC):
    """A score of which more is better. This base is enough for one that needs all test rows in one place."""

    name: str
    meaning: ClassVar[str]
    """It ends the report's sentence "A model is scored by NAME: ..."."""
    tasks: ClassVar[tuple[AnyTask, ...]]
    is_negated: ClassVar[bool] = False
    """Whether it is an error with a minus sign. A perfect model then scores 0, and otherwise 1."""

    @classmethod
    def build(cls, classes: tuple[str, ...]) -> Metric:
        """Return the metric for a task with these classes. Keyword-only parameters become its options."""
        return cls()

    @abstractmethod
    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        """Score outputs (models, rows, outputs) on all rows, as float64 (models,)."""

    @property
    def fingerprint(self) -> str:
        """What stands for the metric and its options in a cache key."""
        return self.name

    def further_constants(self, usual: Tensor) -> Tensor:
        """Return any constant outputs (candidates, outputs) that may beat those of `constant_outputs`."""
        return usual[:0]

    def best_constant(self, usual: Tensor, targets: Tensor, schema: Schema) -> tuple[Tensor, float] | None:
        """Return the output that scores best if every row gets it, and its score. A metric may have none."""
        import torch

        candidates = torch.cat([usual, self.further_constants(usual)])
        outputs = candidates.view(len(candidates), -1, usual.shape[-1]).expand(-1, len(targets), -1)
        groups = outputs.split(max(1, 2**20 // outputs[0].numel()))
        scores = torch.cat([self(group, targets, schema) for group in groups]).numpy()
        return (
            None if np.isnan(scores).all() else (candidates[np.nanargmax(scores)], float(np.nanmax(scores)))
        )


@dataclass(frozen=True)
class SummedMetric(Metric):
    """A formula of `Sums`, so that sites can score it and its noise is cheap. Its fields are its options.

    A score is the perfect score less a shortfall, and each row has a share of that shortfall.
    """

    reads: ClassVar[str] = "hits"
    """The name of the sum that it needs. Metrics that need the same one share it."""
    needs_two_targets: ClassVar[bool] = False
    """Whether it is undefined on rows that all have the same target."""

    @abstractmethod
    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        """Return the share (models, sets) that some sets of rows have in the shortfall of all rows."""

    def sum_outputs(self, outputs: Outputs) -> Sums:
        return outputs.count_answers()

    def pulls(self, blocks: Sums, total: Sums) -> np.ndarray | None:
        """Return how far each block pulls the score, if its sums cannot just be taken away to see that."""
        return None

    def score(self, sums: Sums) -> np.ndarray:
        return self._perfect - self.shortfall(sums, sums)

    def parts(self, parts: Sums, total: Sums) -> np.ndarray:
        """Return the parts (models, sets) that add up to the score."""
        return self._perfect * parts["rows"] / total["rows"] - self.shortfall(parts, total)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        """Apply the formula on the CPU. The metrics that every result has replace this with torch code."""
        import torch

        values, labels = outputs.cpu().numpy(), targets.cpu().numpy()
        sums = summarise_targets(labels, schema).named_sums(schema)
        with np.errstate(all="ignore"):  # A diverged model scores NaN.
            sums |= self.sum_outputs(Outputs(values.swapaxes(1, 2), labels, schema, undivided(len(labels))))
            scores = np.where(np.isfinite(values).all(axis=(1, 2)), self.score(sums)[:, 0], np.nan)
        return torch.tensor(scores, device=outputs.device)

    @property
    def fingerprint(self) -> str:
        return repr(self)

    @property
    def _perfect(self) -> int:
        return 0 if self.is_negated else 1


class RowMetric(SummedMetric):
    """Minus the mean of an error that each row has, unless `shortfall` is replaced. `reads` names it."""

    is_negated = True

    @abstractmethod
    def by_row(self, outputs: Outputs) -> np.ndarray:
        """Return the errors (models, rows)."""

    def shortfall(self, part: Sums, total: Sums) -> np.ndarray:
        return part[self.reads] / total["rows"]

    def sum_outputs(self, outputs: Outputs) -> Sums:
        return {self.reads: outputs.sets.sum(self.by_row(outputs))}

    def sum_constants(self, constants: np.ndarray, targets: TargetSummary, schema: Schema) -> np.ndarray:
        """Return the summed errors (constants, sets) of constant outputs, from a summary of sites' targets.

        For classes they follow from `by_row`. A regression's metric has to replace this.
        """
        labels = np.arange(len(schema.classes))
        values = np.broadcast_to(constants[..., None].astype(float), (*constants.shape, len(labels)))
        by_class = self.by_row(Outputs(values, labels, schema, undivided(len(labels))))
        return np.asarray(by_class @ targets.by_set.T)
