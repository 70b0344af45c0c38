"""Giving a federation its test set: rows that are held out of its clients, once or in folds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Federation, Samples, Weighting
from flce.data.split.dealing import Dealer
from flce.data.split.fold_assignment import hold_outs
from flce.data.split.folds import as_folds, with_test_parts
from flce.data.split.sampling import TEST_STREAM, VALIDATION_STREAM, RowsByClient, Split


def check_weighting_applies(weighting: Weighting | None, *, has_test: bool) -> None:
    if weighting is not None and not has_test:
        raise InputError("There are no test rows to weight. Give test=, or leave out hold_out=False.")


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
    held_out = as_folds(
        with_test_parts(replace(split, clients=taken(kept)), taken(held), weighting) for kept, held in splits
    )
    undivided = partial(replace, held_out, clients=clients, other_folds=())
    return held_out.with_all_rows(undivided, Dealer(held_out, dict(clients).copy, tuple(clients)))


def count_untested(splits: Sequence[Split]) -> dict[str, int]:
    """Count each client's rows that are kept in every split."""
    (kept, _), *others = splits
    return {
        name: len(rows) - sum(len(held.get(name, ())) for _, held in others) for name, rows in kept.items()
    }


def validation_split(federation: Federation, seed: int) -> Federation:
    """Return a federation to tune on: its test set is a tenth of each client's rows, not the real one."""
    clients = {name: replace(samples, slices=None) for name, samples in federation.clients.items()}
    split = with_hold_out(replace(federation, clients=clients, explain_by=None), seed, VALIDATION_STREAM)
    return replace(split, held_out=False)
