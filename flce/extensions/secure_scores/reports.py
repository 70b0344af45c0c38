"""Scores that clients can compute under secure aggregation (Jaramillo Velez et al., 2026, arXiv 2602.21721).

A round takes the global model from w to W. Client i knows both, and its own weighted update uᵢ, so it can
report aᵢ = v(w + uᵢ) and bᵢ = v(W − uᵢ). The other clients' weights are not renormalised.

The formulas follow a third party's script that cites the paper's Definitions 3 and 4, not the paper itself.
Averaging the rounds' shares, the floor for rounding and the case of one client are flce's own choices.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from flce.core.shares import pot_shares
from flce.estimators.estimate import Estimate

Terms = Literal["both", "include-one-in", "leave-one-out"]

ROUNDING = 1e-6
"""A gain this small beside the global model's score is float32's rounding, and must not win a round."""


@dataclass(frozen=True, eq=False)
class Reports:
    """One round's scores. The arrays have an entry for each client that reported, which may be none."""

    clients: np.ndarray
    """Their positions among all clients."""
    before: float
    """v(w)."""
    after: float
    """v(W)."""
    alone: np.ndarray
    """aᵢ = v(w + uᵢ)."""
    without: np.ndarray
    """bᵢ = v(W − uᵢ)."""


def include_one_in(reports: Reports) -> np.ndarray:
    """Return aᵢ − v(w)."""
    return reports.alone - reports.before


def leave_one_out(reports: Reports) -> np.ndarray:
    """Return v(W) − bᵢ."""
    return reports.after - reports.without


def fair_private(reports: Reports) -> np.ndarray:
    """Return the mean of include-one-in and leave-one-out.

    If that is positive for nobody, it returns the first of leave-one-out and include-one-in that is.
    """
    included, left_out = include_one_in(reports), leave_one_out(reports)
    mean = (included + left_out) / 2
    return next((scores for scores in (mean, left_out, included) if shares(scores, reports).any()), mean)


def everybody_else(reports: Reports) -> np.ndarray:
    """Return (Bᵢ⁺ + Gᵢ⁺) / 2, in which client i's own report has no part.

    Bᵢ = Σⱼ (v(W) − aⱼ) / (n − 1)² and Gᵢ = Σⱼ (bⱼ − v(w)) / (n − 1)², over j ≠ i. A lone client has nobody
    to report on it, and gets the round's gain.
    """
    n = len(reports.clients)
    if n < 2:
        return np.full(n, max(reports.after - reports.before, 0.0))
    beyond_alone = _sum_of_others(reports.after - reports.alone) / (n - 1) ** 2
    gained_without = _sum_of_others(reports.without - reports.before) / (n - 1) ** 2
    return (np.maximum(beyond_alone, 0) + np.maximum(gained_without, 0)) / 2


def shares(scores: np.ndarray, reports: Reports) -> np.ndarray:
    """Return a round's positive scores scaled to add up to 1, or zeros if there are none."""
    return pot_shares(scores, scores > ROUNDING * max(abs(reports.before), abs(reports.after)))


def value_reports(rounds: Sequence[Reports], n_clients: int, method: str, terms: Terms = "both") -> Estimate:
    """Return each client's mean share of the rounds that had something to share, and the scores by round.

    `method` is fair-private or everybody-else. `terms` can reduce the first to one of its two terms.
    """
    by_terms = {"both": fair_private, "include-one-in": include_one_in, "leave-one-out": leave_one_out}
    formula = {"fair-private": by_terms[terms], "everybody-else": everybody_else}[method]
    by_round, total, n_shared = np.zeros((len(rounds), n_clients)), np.zeros(n_clients), 0
    for row, reports in enumerate(rounds):
        by_round[row, reports.clients] = scores = formula(reports)
        round_shares = shares(scores, reports)
        total[reports.clients] += round_shares
        n_shared += bool(round_shares.any())
    return Estimate(total / (n_shared or 1), diagnostics={"rounds_shared": n_shared}, by_round=by_round)


def _sum_of_others(values: np.ndarray) -> np.ndarray:
    # The total less one's own value would let a huge report round the others away.
    earlier = np.cumsum(np.append(0.0, values[:-1]))
    later = np.cumsum(np.append(0.0, values[:0:-1]))[::-1]
    return earlier + later
