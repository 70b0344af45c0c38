"""Scoring risks against (time, event) targets."""

import torch
from torch import Tensor

from flce.models.losses import cox_loss


def score_risks(risks: Tensor, targets: Tensor) -> list[Tensor]:
    """Return the concordance and the partial log-likelihood of log-risks (models, rows)."""
    return [concordance_index(risks, targets), -cox_loss(risks.double(), targets.double())]


def concordance_index(risks: Tensor, targets: Tensor) -> Tensor:
    """Return Harrell's C: the share of comparable pairs in which the earlier event has the higher risk.

    A row with an event is comparable with every row that outlives it, or is censored at the same time. Equal
    risks count half, and so does having no pairs at all.

    Rows are numbered by their place in time. Two places differ first in one bit, so going through the bits
    meets every pair once, and the cost is rows · log² rows.
    """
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
    ordered, bounds = values.contiguous().sort(dim=-1).values, bounds.contiguous()
    return torch.searchsorted(ordered, bounds), torch.searchsorted(ordered, bounds, right=True)
