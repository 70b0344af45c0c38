"""Aggregates that a few wild updates cannot move, for many coalitions at once.

Updates are (coalitions or 1, clients, params) and weights (coalitions, clients), with 0 for the absent.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_MOST_FLOATS = 2**20
"""Coalitions are sorted in groups of about this many numbers, which stay in the processor's cache."""


def trimmed_mean(updates: Tensor, weights: Tensor, trim: Callable[[int], int]) -> Tensor:
    """Average each coordinate over a coalition's n members, less the `trim(n)` values at each end."""
    present = weights > 0
    sizes = present.sum(dim=1)
    updates = updates.expand(len(weights), -1, -1)
    means = updates.new_empty(len(weights), updates.shape[2])
    for size in sizes.unique().tolist():
        cut = trim(size)
        for rows in (sizes == size).nonzero()[:, 0].split(max(1, _MOST_FLOATS // (size * means.shape[1]))):
            members = present[rows].nonzero()[:, 1].view(-1, size)
            kept = _sorted(updates[rows, members.T])[cut : size - cut]
            means[rows] = sum(kept[1:], start=kept[0]) / len(kept)
    return means


def _sorted(values: Tensor) -> Tensor:
    """Sort along the first axis, overwriting the input.

    For a short axis, odd-even transposition is much faster than `sort`: it works on whole rows.
    """
    if len(values) > 64:
        return values.sort(dim=0).values.where(~values.isnan().any(dim=0), torch.nan)
    for sweep in range(len(values)):
        lower, upper = values[sweep % 2 : -1 : 2], values[sweep % 2 + 1 :: 2]
        least = torch.minimum(lower, upper)
        torch.maximum(lower, upper, out=upper)
        lower.copy_(least)
    return values


def krum_choice(updates: Tensor, weights: Tensor, malicious: int, keep: int) -> Tensor:
    """Mark the `keep` members whose max(1, n − malicious − 2) nearest others are nearest, by Σ distance².

    Ties are common: with one neighbour, the closest two always tie. They go to the client with more rows,
    then to the shorter update, and clients that still tie are all kept. So the clients' order never counts.
    """
    # ‖a‖² − 2a·b + ‖b‖², the usual short cut, cancels to noise for updates that are close together.
    distances = torch.cdist(updates, updates, compute_mode="donot_use_mm_for_euclid_dist").double().square()
    distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    distances = distances.expand(len(weights), -1, -1)
    lengths = updates.norm(dim=2).expand(len(weights), -1)
    group = max(1, _MOST_FLOATS // weights.shape[1] ** 2)
    parts = zip(distances.split(group), weights.split(group), lengths.split(group), strict=True)
    return torch.cat([_krum_ranks(*part, malicious) < keep for part in parts]) & (weights > 0)


def _krum_ranks(distances: Tensor, weights: Tensor, lengths: Tensor, malicious: int) -> Tensor:
    """Count, for each client, the members that are strictly better."""
    present = weights > 0
    neighbours = (present.sum(dim=1) - malicious - 2).clamp(min=1)
    sums = distances.where(present[:, None], torch.inf).sort(dim=2).values.cumsum(dim=2)
    scores = sums.gather(2, (neighbours - 1)[:, None, None].expand(-1, sums.shape[1], 1))[..., 0]
    better = torch.zeros_like(distances, dtype=torch.bool)
    for key in (lengths, -weights, scores):
        other, own = key[:, None], key[..., None]
        better = (other < own) | ((other == own) & better)
    return (better & present[:, None]).sum(dim=2)
