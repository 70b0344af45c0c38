"""Whose turn it is to be tested, when rows belong together or have dates.

A row's turn is the number of the fold that tests it. A single hold-out has only the turn 0.
"""

from collections.abc import Sequence

import numpy as np

NEVER = -1
"""The turn of a row that is trained on in every fold."""
TEST_SHARE = 0.1
TOLERANCE = 2
"""A fold is uneven if its share of the groups is this many times too small or too large."""


def group_turns(
    clients: Sequence[np.ndarray], key: int, folds: int | None, *, even_out: bool = True
) -> list[np.ndarray]:
    """Give each group a turn, and return the turns of each client's rows. `clients` holds their groups.

    A group's turn follows from its number and the `key` alone, so clients that never meet agree on it.
    Few groups may fall unevenly that way. With `even_out` they are then dealt in equal numbers.
    """
    groups, members = _numbered(clients)
    places = _scatter(groups, key)
    turns = _turns_at(places, folds)
    counts = np.bincount(turns[turns != NEVER], minlength=folds or 1)
    shares_of_due = counts / len(groups) / (1 / folds if folds else TEST_SHARE)
    if even_out and not (1 / TOLERANCE <= shares_of_due.min() <= shares_of_due.max() <= TOLERANCE):
        turns = _turns_at(np.argsort(np.argsort(places)) / len(groups), folds)
    _leave_each_client_rows(turns, members, folds)
    return [turns[own] for own in members]


def latest_turns(dates: Sequence[np.ndarray], groups: Sequence[np.ndarray] | None) -> list[np.ndarray]:
    """Test about the latest tenth of each client's rows. Rows of one date stay together; NaN is never tested.

    With `groups`, a row counts by the first date of its group, so the newest groups are tested whole.
    """
    if groups is None:
        return [np.where(_is_latest(own), 0, NEVER) for own in dates]
    distinct, members = _numbered(groups)
    first = np.full(len(distinct), np.nan)
    np.fmin.at(first, np.concatenate(members), np.concatenate(dates))
    turns = np.full(len(distinct), NEVER)
    for own in members:
        turns[own[_is_latest(first[own])]] = 0
    _leave_each_client_rows(turns, members, None)
    return [turns[own] for own in members]


def _is_latest(dates: np.ndarray) -> np.ndarray:
    """Mark the rows of the latest dates, as near to a tenth as can be. The first date is never marked."""
    distinct, counts = np.unique(dates[~np.isnan(dates)], return_counts=True)
    wanted = int(TEST_SHARE * len(dates) + 0.5)
    if len(distinct) < 2 or not wanted:
        return np.zeros(len(dates), bool)
    rows_from = counts[::-1].cumsum()[::-1]
    return dates >= distinct[1 + np.abs(rows_from[1:] - wanted).argmin()]


def _numbered(clients: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the distinct groups, and for each client the position among them of each row's group."""
    groups, positions = np.unique(np.concatenate(clients), return_inverse=True)
    return groups, np.split(positions, np.cumsum([len(own) for own in clients])[:-1])


def _scatter(numbers: np.ndarray, key: int) -> np.ndarray:
    """Map whole numbers to places in [0, 1) that look random, with the mixing function of SplitMix64."""
    bits = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(key)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def _turns_at(places: np.ndarray, folds: int | None) -> np.ndarray:
    if folds is None:
        return np.where(places < TEST_SHARE, 0, NEVER)
    # Evenly spaced places lie on the folds' borders, and rounding must not move them to the fold before.
    return np.minimum(places * folds + 1e-9, folds - 1).astype(int)


def _leave_each_client_rows(turns: np.ndarray, members: Sequence[np.ndarray], folds: int | None) -> None:
    """Change the turn of one group of each client whose groups all have the same, so that it can train."""
    clients = sorted((np.unique(own) for own in members), key=lambda own: (len(own), own.tolist()))
    for may_move in (folds is not None, False):  # Moving a group can upset another client that shares it.
        for own in clients:
            turn = turns[own[0]]
            if turn != NEVER and (turns[own] == turn).all():
                turns[own[0]] = (turn + 1) % folds if folds and may_move and len(own) > 1 else NEVER
