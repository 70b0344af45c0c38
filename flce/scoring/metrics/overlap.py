"""How well a predicted mask covers the true one. `positions.py` measures that for each image."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flce.data.schema import Schema
from flce.scoring.metrics.metric import Metric
from flce.scoring.sums.tensors import mean_over_positions

if TYPE_CHECKING:
    from torch import Tensor


class _Overlap(Metric):
    tasks = ("segmentation",)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        return mean_over_positions(outputs, self.name, schema)


class Dice(_Overlap):
    name = "dice"
    meaning = "twice the area that its mask shares with the true one, over both their areas, from 0 to 1"


class IntersectionOverUnion(_Overlap):
    name = "iou"
    meaning = "the area that its mask shares with the true one, over the area that either covers, from 0 to 1"
