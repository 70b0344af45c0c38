"""Each row's part in how badly log-risks (models, rows) fit (time, event) targets."""

import numpy as np


def cox_costs(risks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """An event costs log Σ exp(risk) over the rows that lasted at least as long, minus its own risk."""
    latest_first = np.argsort(-targets[:, 0])
    last_at_risk = np.searchsorted(-targets[latest_first, 0], -targets[:, 0], side="right") - 1
    at_risk = np.logaddexp.accumulate(risks[:, latest_first].astype(float), axis=1)[:, last_at_risk]
    return np.asarray((at_risk - risks) * targets[:, 1])


def discordant_pairs(risks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Give each row half of every comparable pair that it is in, if the earlier event has the lower risk.

    A row with an event is comparable with every row that outlives it, or is censored at the same time. Equal
    risks count half. Rows are numbered by their place in time. Two places differ first in one bit, so going
    through the bits meets every pair once, and the cost is rows · log² rows.
    """
    n_rows, has_event = len(targets), targets[:, 1] > 0
    places = 2 * np.unique_inverse(targets[:, 0]).inverse_indices + ~has_event
    ranks = np.array([np.searchsorted(np.sort(own), own) for own in risks])
    first_group, counts = 2 * n_rows * np.arange(len(risks))[:, None], np.zeros(risks.shape)
    for bit in range(int(places.max()).bit_length()):
        is_later, groups = (places >> bit) % 2 == 1, (first_group + (places >> (bit + 1))) * n_rows
        is_earlier = has_event & ~is_later
        for own, other, order in (is_later, is_earlier, ranks), (is_earlier, is_later, n_rows - 1 - ranks):
            others, keys = np.sort((groups + order)[:, other], axis=None), (groups + order)[:, own]
            twice_below = others.searchsorted(keys) + others.searchsorted(keys, "right")
            counts[:, own] += twice_below / 4 - others.searchsorted(groups[:, own]) / 2
    return counts
