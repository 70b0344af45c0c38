"""How well log-risks order (time, event) targets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flce.data.schema import Schema
from flce.scoring.metrics.metric import Metric

if TYPE_CHECKING:
    from torch import Tensor


class Concordance(Metric):
    name = "concordance"
    meaning = (
        "how often it gives the earlier of two events the higher risk: 0.5 is guessing, and 1 is perfect"
    )
    tasks = ("survival",)

    def __call__(self, outputs: Tensor, targets: Tensor, schema: Schema) -> Tensor:
        return concordance_index(outputs[..., 0], targets)


def concordance_index(risks: Tensor, targets: Tensor) -> Tensor:
    """Return Harrell's C: the share of comparable pairs in which the earlier event has the higher risk.

    A row with an event is comparable with every row that outlives it, or is censored at the same time. Equal
    risks count half, and so does having no pairs at all.

    Rows are numbered by their place in time. Two places differ first in one bit, so going through the bits
    meets every pair once, and the cost is rows · log² rows.
    """
    import torch

    n_rows, has_event = len(targets), targets[:, 1] > 0
    places = 2 * targets[:, 0].unique(return_inverse=True)[1] + ~has_event
    ranks = torch.searchsorted(risks.contiguous().sort(dim=1).values, risks.contiguous())
    twice_concordant, pairs = ranks.new_zeros(len(risks)), 0
    for bit in range(int(places.max()).bit_length()):
        is_later, groups = (places >> bit) % 2 == 1, places >> (bit + 1)
        is_earlier, keys = has_event & ~is_later, groups * n_rows + ranks
        first, last = _counts_below(groups[is_later], groups[is_earlier])
        below, up_to = _counts_below(keys[:, is_later], keys[:, is_earlier])
        twice_concordant += (below + up_to - 2 * first).sum(dim=1)
        pairs += int((last - first).sum())
    return twice_concordant.double() / (2 * pairs) if pairs else twice_concordant.double() + 0.5


def _counts_below(values: Tensor, bounds: Tensor) -> tuple[Tensor, Tensor]:
    """Count, along the last axis, the values that are below each bound, and those that are not above it."""
    import torch

    ordered, bounds = values.contiguous().sort(dim=-1).values, bounds.contiguous()
    return torch.searchsorted(ordered, bounds), torch.searchsorted(ordered, bounds, right=True)
