"""Which rows each fold tests: rows drawn at random, whole groups, or the latest rows.

Each row is assigned the number of the one fold that tests it. A single hold-out has only the fold 0.
"""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from flce.core.errors import InputError
from flce.data.split.sampling import TEST_STREAM, Split, generator

NEVER = -1
"""What is assigned to a row that no fold tests."""
TEST_SHARE = 0.1
TOLERANCE = 2
"""A fold is uneven if its share of the groups is this many times too small or too large."""

log = logging.getLogger("flce")


def hold_outs(
    clients: Mapping[str, np.ndarray],
    seed: int,
    *,
    folds: int | None = None,
    groups: np.ndarray | None = None,
    dates: np.ndarray | None = None,
    stream: int = TEST_STREAM,
    sees_all: bool = True,
) -> list[Split]:
    """Split each client's rows into (kept, held out): a tenth, or in each of the `folds` another part.

    `groups` and `dates` are indexed by the rows. A group stays on one side, and with dates the latest rows
    are held out. A site that splits its own rows sets `sees_all` to false: it then agrees with the other
    sites on every group, even if that leaves it without test rows.
    """
    parts = list(clients.values())
    grouped = None if groups is None else [groups[rows] for rows in parts]
    if dates is not None:
        assigned = _assign_latest([dates[rows] for rows in parts], grouped)
    else:
        assigned = assign_folds([*map(len, parts)], grouped or (), seed, folds, stream, sees_all=sees_all)
    if sees_all:
        _check_every_fold_tests(np.concatenate(assigned), folds, groups is not None, dates is not None)
    own = list(zip(clients, parts, assigned, strict=True))
    return [
        ({name: rows[t != fold] for name, rows, t in own}, {name: rows[t == fold] for name, rows, t in own})
        for fold in range(folds or 1)
    ]


def assign_folds(
    sizes: Sequence[int],
    groups: Sequence[np.ndarray | None],
    seed: int,
    folds: int | None,
    stream: int = TEST_STREAM,
    *,
    sees_all: bool,
) -> list[np.ndarray]:
    """Return the fold of each client's rows, from their number or, if they have them, from their groups."""
    if grouped := [own for own in groups if own is not None]:
        key = int(generator(seed, stream).integers(2**63))
        return _assign_groups(grouped, key, folds, even_out=sees_all)
    return [_assign_rows(size, seed, folds, stream) for size in sizes]


def _check_every_fold_tests(assigned: np.ndarray, folds: int | None, grouped: bool, dated: bool) -> None:
    if not np.bincount(assigned[assigned != NEVER], minlength=folds or 1).all():
        if folds:
            units = "groups" if grouped else "rows"
            raise InputError(f"There are too few {units} for {folds} folds. Use fewer --folds.")
        if dated:
            raise InputError(
                "No rows are late enough to hold out: a client needs five rows and two different dates, and "
                "with --group a group that starts later than another. Check --latest, or give a --test file."
            )
        if grouped:
            raise InputError(
                "No group can be held out without leaving a client empty. Check --group, or give a --test "
                "file."
            )
    if folds and (untested := np.sum(assigned == NEVER)):
        log.warning("Rows that no fold tests, because their client would have none left: %d.", untested)


def _assign_rows(count: int, seed: int, folds: int | None, stream: int) -> np.ndarray:
    """Return the fold of each of a client's rows. It depends on the seed and their number alone."""
    rng, assigned = generator(seed, count, stream), np.full(count, NEVER)
    if folds is None:
        assigned[rng.permutation(count)[: int(TEST_SHARE * count + 0.5)]] = 0
    elif count > 1:
        # Dealing starts at a random fold, or the first would get every client's spare row.
        assigned = (rng.permutation(count) + rng.integers(folds)) % folds
    return assigned


def _assign_groups(
    clients: Sequence[np.ndarray], key: int, folds: int | None, *, even_out: bool
) -> list[np.ndarray]:
    """Assign each group a fold, and return those of each client's rows. `clients` holds their groups.

    A group's fold follows from its number and the `key` alone, so clients that never meet agree on it.
    Few groups may fall unevenly that way. With `even_out` they are then dealt in equal numbers.
    """
    groups, members = numbered(clients)
    places = _scatter(groups, key)
    assigned = _folds_at(places, folds)
    counts = np.bincount(assigned[assigned != NEVER], minlength=folds or 1)
    shares_of_due = counts / len(groups) / (1 / folds if folds else TEST_SHARE)
    if even_out and not (1 / TOLERANCE <= shares_of_due.min() <= shares_of_due.max() <= TOLERANCE):
        assigned = _folds_at(np.argsort(np.argsort(places)) / len(groups), folds)
    leave_each_client_rows(assigned, members, folds)
    return [assigned[own] for own in members]


def _assign_latest(dates: Sequence[np.ndarray], groups: Sequence[np.ndarray] | None) -> list[np.ndarray]:
    """Test about the latest tenth of each client's rows. Rows of one date stay together; NaN is never tested.

    With `groups`, a row counts by the first date of its group, so the newest groups are tested whole.
    """
    if groups is None:
        return [np.where(_is_latest(own), 0, NEVER) for own in dates]
    distinct, members = numbered(groups)
    first = np.full(len(distinct), np.nan)
    np.fmin.at(first, np.concatenate(members), np.concatenate(dates))
    assigned = np.full(len(distinct), NEVER)
    for own in members:
        assigned[own[_is_latest(first[own])]] = 0
    leave_each_client_rows(assigned, members, None)
    return [assigned[own] for own in members]


def _is_latest(dates: np.ndarray) -> np.ndarray:
    """Mark the rows of the latest dates, as near to a tenth as can be. The first date is never marked."""
    distinct, counts = np.unique(dates[~np.isnan(dates)], return_counts=True)
    wanted = int(TEST_SHARE * len(dates) + 0.5)
    if len(distinct) < 2 or not wanted:
        return np.zeros(len(dates), bool)
    rows_from = counts[::-1].cumsum()[::-1]
    return dates >= distinct[1 + np.abs(rows_from[1:] - wanted).argmin()]


def numbered(clients: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct groups, and for each client the position among them of each row's group."""
    groups, positions = np.unique(np.concatenate(clients), return_inverse=True)
    return groups, np.split(positions, np.cumsum([len(own) for own in clients])[:-1])


def _scatter(numbers: np.ndarray, key: int) -> np.ndarray:
    """Map whole numbers to places in [0, 1) that look random, with the mixing function of SplitMix64."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def _folds_at(places: np.ndarray, folds: int | None) -> np.ndarray:
    if folds is None:
        return np.where(places < TEST_SHARE, 0, NEVER)
    # Evenly spaced places lie on the folds' borders, and rounding must not move them to the fold before.
    return np.minimum(places * folds + 1e-9, folds - 1).astype(int)


def leave_each_client_rows(assigned: np.ndarray, members: Sequence[np.ndarray], folds: int | None) -> None:
    """Move one group of each client whose groups are all in the same fold, so that it can train there."""
    clients = sorted((np.unique(own) for own in members), key=lambda own: (len(own), own.tolist()))
    for may_move in (folds is not None, False):  # Moving a group can upset another client that shares it.
        for own in clients:
            fold = assigned[own[0]]
            if fold != NEVER and (assigned[own] == fold).all():
                assigned[own[0]] = (fold + 1) % folds if folds and may_move and len(own) > 1 else NEVER
