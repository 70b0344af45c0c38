"""A federation in which one client has only half of its rows."""

from dataclasses import replace

import numpy as np

from flce.data.federation import Federation, Samples


def half_of(rows: Samples, seed: int) -> Samples:
    """Return a random half of the rows, rounded up, or of the groups if the rows have them."""
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    distinct = np.random.default_rng([seed, 5]).permutation(np.unique(groups))
    return rows.take(np.flatnonzero(np.isin(groups, distinct[: (len(distinct) + 1) // 2])))


def with_half_rows(federation: Federation, client: str, seed: int) -> Federation:
    """The test rows and the encoding stay, so coalitions without the client need no new training."""
    return replace(
        federation,
        clients={**federation.clients, client: half_of(federation.clients[client], seed)},
        other_folds=tuple(with_half_rows(fold, client, seed) for fold in federation.other_folds),
    )
