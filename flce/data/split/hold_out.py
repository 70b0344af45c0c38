"""Giving a federation its test set: rows that are held out of its clients, once or in folds."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Federation, Samples, Weighting, join_rows
from flce.data.split.fold_assignment import hold_outs
from flce.data.split.sampling import TEST_STREAM, VALIDATION_STREAM, RowsByClient, Split


def pool(parts: Iterable[Samples]) -> Samples:
    """Join the clients' held-out rows, in an order that depends on neither their names nor their order."""
    parts = sorted((part for part in parts if len(part)), key=lambda part: part.digest)
    if not parts:
        raise InputError(
            "No client has the five rows that it takes to hold one out. Add rows, or a --test file."
        )
    groups, slices = _joined([part.groups for part in parts]), _joined([part.slices for part in parts])
    return replace(join_rows(parts), groups=groups, slices=slices)


def _joined(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None


def check_weighting_applies(weighting: Weighting | None, *, has_test: bool) -> None:
    if weighting is not None and not has_test:
        raise InputError("There are no test rows to weight. Give test=, or leave out hold_out=False.")


def with_test_parts(
    federation: Federation, parts: Mapping[str, Samples], weighting: Weighting | None
) -> Federation:
    """Make the parts the test set. With a `weighting`, each also stays with the client that its key names."""
    own = {name: replace(p, cheat=None) for name, p in parts.items() if weighting and len(p)}
    return replace(federation, test=pool(parts.values()), client_tests=own, weighting=weighting or "rows")


def with_hold_out(
    federation: Federation,
    seed: int,
    stream: int = TEST_STREAM,
    weighting: Weighting | None = None,
    folds: int | None = None,
) -> Federation:
    """Make a tenth of each client's rows the test set, or in each of the `folds` another part.

    Groups stay whole. Clients that held their test rows hold these too.
    """
    if weighting is None and federation.client_tests:
        weighting = federation.weighting
    clients = federation.clients
    starts = dict(zip(clients, np.cumsum([0, *federation.sizes]), strict=False))
    rows = {name: starts[name] + np.arange(len(samples)) for name, samples in clients.items()}
    groups = None
    if any(samples.groups is not None for samples in clients.values()):
        # An attack may have replaced a client's rows. Each of those is then a group of its own.
        groups = np.concatenate([-1 - rows[n] if s.groups is None else s.groups for n, s in clients.items()])

    def taken(chosen: RowsByClient) -> dict[str, Samples]:
        return {name: clients[name].take(own - starts[name]) for name, own in chosen.items()}

    splits = hold_outs(rows, seed, folds=folds, groups=groups, stream=stream)
    split = replace(federation, held_out=True, untested_rows=count_untested(splits))
    return as_folds(
        with_test_parts(replace(split, clients=taken(kept)), taken(held), weighting) for kept, held in splits
    )


def count_untested(splits: Sequence[Split]) -> dict[str, int]:
    """Count each client's rows that are kept in every split."""
    (kept, _), *others = splits
    return {
        name: len(rows) - sum(len(held.get(name, ())) for _, held in others) for name, rows in kept.items()
    }


def as_folds(federations: Iterable[Federation]) -> Federation:
    """Return the first federation, with the others as its other folds."""
    first, *others = (replace(federation, other_folds=()) for federation in federations)
    return replace(first, other_folds=tuple(others))


def in_every_fold(federation: Federation, change: Callable[[Federation], Federation]) -> Federation:
    """Make the same change to each fold."""
    return as_folds([change(fold) for fold in federation.folds])


def validation_split(federation: Federation, seed: int) -> Federation:
    """Return a federation to tune on: its test set is a tenth of each client's rows, not the real one."""
    clients = {name: replace(samples, slices=None) for name, samples in federation.clients.items()}
    split = with_hold_out(replace(federation, clients=clients, explain_by=None), seed, VALIDATION_STREAM)
    return replace(split, held_out=False)
