"""Putting a federation together from held-out rows and folds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from flce.core.errors import InputError
from flce.data.federation import Deal, Federation, Samples, Weighting, join_rows, joined_if_all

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
        groups=joined_if_all([part.groups for part in parts]),
        slices=joined_if_all([part.slices for part in parts]),
        blocks=joined_if_all([part.blocks for part in parts]),
        dealt_from=min(part.dealt_from for part in parts),
    )


def with_test_parts(
    federation: Federation, parts: Mapping[str, Samples], weighting: Weighting | None
) -> Federation:
    """Make the parts the test set. With a `weighting`, each also stays with the client that its key names."""
    own = {name: replace(p, cheat=None) for name, p in parts.items() if len(p)}
    tests: dict[str, Any] = {"test": pool(parts.values()), "client_tests": own if weighting else {}}
    held_from = {name: rows for name, rows in own.items() if name in federation.clients}
    return replace(federation, **tests, held_from=held_from, weighting=weighting or "rows")


def as_folds(federations: Iterable[Federation]) -> Federation:
    """Return the first federation, with the others as its other folds."""
    first, *others = (replace(federation, other_folds=()) for federation in federations)
    return replace(first, other_folds=tuple(others))


def in_every_fold(federation: Federation, change: Change) -> Federation:
    """Make the same change to each fold, and to those that are made later from all rows."""
    changed = as_folds([change(fold) for fold in federation.folds])
    if federation.undivided is None:
        return changed
    dealer = federation.dealer and partial(_changed, federation.dealer, change)
    return changed.with_all_rows(partial(_changed, federation.undivided, change), dealer)


def _changed(make: Callable[..., Federation], change: Change, *deal: Deal) -> Federation:
    return in_every_fold(make(*deal), change)
