"""From a parsed table to a federation: sample, hold-out, partition, and the encoding of each fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from flce.core.errors import InputError
from flce.data.columns.groups import check_shared_ids, count_parted, count_parted_ids, warn_of_shared_groups
from flce.data.columns.slices import slice_rows
from flce.data.encode.apply import intake_of
from flce.data.encode.fit import Table, encode, fit_encoding
from flce.data.encode.saved import AFRESH, encodings_by_fold, warn_of_other_test_set, warn_of_untested
from flce.data.encoding import Encoding, SavedEncoding
from flce.data.federation import Federation, Samples
from flce.data.limits import check_folds
from flce.data.settings import FederationSettings
from flce.data.split.dealing import Dealer
from flce.data.split.fold_assignment import hold_outs
from flce.data.split.folds import as_folds
from flce.data.split.hold_out import count_untested
from flce.data.split.partition import partition_as_set
from flce.data.split.sampling import RowsByClient, Split, sample_clients


def federate(table: Table, settings: FederationSettings, seed: int, *, hold_out: bool) -> Federation:
    """Split and encode a table as the settings say. It is tested on its own test rows if it has some."""
    holds_out = hold_out and table.test is None
    settings.check_hold_out(shared_test=False, client_tests=table.test is not None)  # Folders may hold one.
    if holds_out and settings.time and settings.weighting is None:
        # Times are compared only within a client, which may have a clock and a baseline hazard of its own.
        settings = settings.model_copy(update={"weighting": "rows"})
    earlier, names = table.earlier, list(table.clients or ())
    if holds_out and earlier is not None and set() < set(earlier.tested_clients) < set(names):
        # If the earlier clients' rows give the earlier test set, their coalitions are in the cache.
        federation = _federate(table, settings, seed, holds_out, tested=earlier.tested_clients)
        if _test_digest(federation) == earlier.test_digest:
            warn_of_untested([name for name in names if name not in earlier.tested_clients])
            return federation
    federation = _federate(table, settings, seed, holds_out, tested=names)
    warn_of_other_test_set(earlier, _test_digest(federation), holds_out)
    return federation


def _federate(
    table: Table, settings: FederationSettings, seed: int, holds_out: bool, tested: Sequence[str]
) -> Federation:
    """`tested` names the clients from which rows are held out, if the table has named clients."""
    folds = _split(table, settings, seed, holds_out, tested)
    _check_leaks(table, settings, *folds[0])
    slices = _slices(table, [rows for _, tests in folds for rows in tests.values()])
    if table.earlier is None:
        encodings = [fit_encoding(table, clients, tests) for clients, tests in folds]
    else:
        encodings = encodings_by_fold(table.earlier, len(folds))
    if len(folds) > 1:
        n_rows = sum(len(rows) for side in folds[0] for rows in side.values())
        check_folds(len(folds), n_rows, encodings[0].width)
    explained, is_random = table.facts.explained, holds_out and settings.latest is None
    first, *others = (
        replace(
            encode(table, clients, tests, settings.weighting, slices, encoding),
            held_out=is_random,
            untested_rows=count_untested(folds),
            explain_by=explained.name if explained else None,
            intake=intake_of(encoding, settings),
        )
        for (clients, tests), encoding in zip(folds, encodings, strict=True)
    )
    saved = SavedEncoding.of(
        encodings[0],
        other_folds=tuple(encodings[1:]),
        test_digest=_test_digest(first),
        tested_clients=tuple(sorted(tested)) if holds_out else (),
    )
    federation = as_folds([replace(first, encoding=saved), *others])
    if not holds_out:
        return federation
    all_rows = partial(_all_rows, table, folds[0], encodings[0])
    holders = tested or dict.fromkeys(name for side in folds[0] for name in side)
    undivided = partial(_undivided, first, table, settings, seed, encodings[0])
    return federation.with_all_rows(undivided, Dealer(first, all_rows, tuple(holders)) if is_random else None)


def _undivided(
    fold: Federation, table: Table, settings: FederationSettings, seed: int, encoding: Encoding
) -> Federation:
    """Simulated clients are dealt afresh, since the rows that were held out may have belonged to none."""
    ((clients, _),) = _split(table, settings, seed, holds_out=False, tested=())
    return replace(fold, clients=encode(table, clients, {}, None, None, encoding).clients)


def _all_rows(table: Table, split: Split, encoding: Encoding) -> dict[str, Samples]:
    """Encode each holder's rows of both sides, in the table's order."""
    names = dict.fromkeys(name for side in split for name in side)
    rows = {name: np.sort(np.concatenate([side[name] for side in split if name in side])) for name in names}
    encoded, slices = encode(table, rows, {}, None, None, encoding).clients, _slices(table, [*rows.values()])
    return {n: replace(encoded[n], slices=None if slices is None else slices[rows[n]]) for n in names}


def _test_digest(federation: Federation) -> str | None:
    return None if federation.test is None else federation.test.digest


def _split(
    table: Table, settings: FederationSettings, seed: int, holds_out: bool, tested: Sequence[str]
) -> list[Split]:
    """Return each fold's training rows by client, and the parts of its test set."""

    def dealt(clients: RowsByClient) -> RowsByClient:
        if table.clients is not None:
            return clients
        (rows,) = clients.values()
        return partition_as_set(rows, table.target.values, settings, seed)

    def held_out(clients: RowsByClient) -> list[Split]:
        facts = table.facts
        return hold_outs(clients, seed, folds=settings.folds, groups=facts.groups, dates=facts.dates)

    clients = sample_clients(table.clients or {"": table.rows}, settings.max_rows, seed)
    if not holds_out:
        tests = table.client_tests or ({} if table.test is None else {"": table.test})
        return [(dealt(clients), dict(tests))]
    if newcomers := [name for name in table.clients or () if name not in tested]:
        folds = held_out({name: clients[name] for name in tested})
        new = {name: clients[name] for name in newcomers}
        return [(_with_newcomers(table, kept, held, new), held) for kept, held in folds]
    if settings.weighting is None and settings.folds is None:
        ((kept, held),) = held_out(clients)
        return [(dealt(kept), held)]
    # Dealt first, a client's test rows are like its others, and it holds the same rows in every fold.
    return held_out(dealt(clients))


def _with_newcomers(
    table: Table, kept: RowsByClient, held: RowsByClient, newcomers: RowsByClient
) -> RowsByClient:
    """Add clients from which nothing is held out. Their rows of a group that is tested are left out."""
    if (groups := table.facts.groups) is not None:
        tested = groups[np.concatenate(list(held.values()))]
        tested = tested[tested >= 0]
        newcomers = {name: rows[~np.isin(groups[rows], tested)] for name, rows in newcomers.items()}
    for name in (name for name, rows in newcomers.items() if not len(rows)):
        raise InputError(f"Every row of {name!r} belongs to a group that is tested. Add rows, or {AFRESH}.")
    clients = kept | newcomers
    return {name: clients[name] for name in table.clients or ()}


def _slices(table: Table, tests: Sequence[np.ndarray]) -> np.ndarray | None:
    """Name the slice of every row that some fold tests, so that all folds have the same slices."""
    if (column := table.facts.explained) is None:
        return None
    tested = np.concatenate(tests)
    names = slice_rows(column, tested)
    slices = np.zeros(len(column.values), names.dtype)
    slices[tested] = names
    return slices


def _check_leaks(
    table: Table, settings: FederationSettings, clients: RowsByClient, tests: RowsByClient
) -> None:
    if not tests:
        return
    training, test = (np.concatenate(list(parts.values())) for parts in (clients, tests))
    if (groups := table.facts.groups) is not None:
        warn_of_shared_groups(str(settings.group), count_parted(groups, training, test), len(test))
    own_rows = list((table.clients or {"": table.rows}).values())
    parted = count_parted_ids(table.facts.ids, own_rows, training, test)
    check_shared_ids(parted, len(test), settings, is_random=table.test is None)
