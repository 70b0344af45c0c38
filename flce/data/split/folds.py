"""Putting a federation together from held-out rows and folds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Deal, Federation, Samples, Weighting, join_rows

Change = Callable[[Federation], Federation]


def pool(parts: Iterable[Samples]) -> Samples:
    """Join the clients' held-out rows, in an order that depends on neither their names nor their order."""
    parts = sorted((part for part in parts if len(part)), key=lambda part: part.digest)
    if not parts:
        raise InputError(
            "No client has the five rows that it takes to hold one out. Add rows, or a --test file."
        )
    return replace(
        join_rows(parts),
        groups=_joined([part.groups for part in parts]),
        slices=_joined([part.slices for part in parts]),
        blocks=_joined([part.blocks for part in parts]),
        dealt_from=min(part.dealt_from for part in parts),
    )


def _joined(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None


def with_test_parts(
    federation: Federation, parts: Mapping[str, Samples], weighting: Weighting | None
) -> Federation:
    """Make the parts the test set. With a `weighting`, each also stays with the client that its key names."""
    own = {name: replace(p, cheat=None) for name, p in parts.items() if weighting and len(p)}
    return replace(federation, test=pool(parts.values()), client_tests=own, weighting=weighting or "rows")


def as_folds(federations: Iterable[Federation]) -> Federation:
    """Return the first federation, with the others as its other folds."""
    first, *others = (replace(federation, other_folds=()) for federation in federations)
    return replace(first, other_folds=tuple(others))


def in_every_fold(federation: Federation, change: Change) -> Federation:
    """Make the same change to each fold, and to those that are dealt later."""
    changed = as_folds([change(fold) for fold in federation.folds])
    return changed.with_dealer(partial(_changed, federation.dealer, change)) if federation.dealer else changed


def _changed(dealer: Callable[[Deal], Federation], change: Change, deal: Deal) -> Federation:
    return in_every_fold(dealer(deal), change)
