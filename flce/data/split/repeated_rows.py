"""Keeping one copy of each row, whoever holds the others: a client, its other names, or the test set."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from flce.data.federation import Federation, Samples
from flce.data.lazy import named_arrays, read_rows, rows_at_once
from flce.data.split.folds import with_test_parts


def row_keys(samples: Samples) -> np.ndarray:
    """Return a digest of each row's features and target. The rows are read a few at a time."""
    return np.concatenate([np.array([], dtype="S16"), *map(keys_of, row_pieces(samples))])


def row_pieces(samples: Samples) -> Iterator[list[np.ndarray]]:
    """Yield a few rows at a time, as an array for each field of the features and then the targets."""
    step = rows_at_once(read_rows(samples.features, np.arange(1))) if len(samples) else 1
    for first in range(0, len(samples), step):
        rows = np.arange(first, min(first + step, len(samples)))
        yield [*named_arrays(read_rows(samples.features, rows)).values(), samples.targets[rows]]


def keys_of(fields: Sequence[np.ndarray]) -> np.ndarray:
    """Digest the bytes of each row of some arrays. The order of rows in shards depends on these digests."""
    numbers = (np.ascontiguousarray(field.reshape(len(field), -1) + 0) for field in fields)  # −0 + 0 is 0.
    content = np.hstack([field.view(np.uint8) for field in numbers])
    return np.array([hashlib.blake2b(row, digest_size=16).digest() for row in content], dtype="S16")


def distinct_rows(samples: Samples) -> Samples:
    """Return each row once, in an order that depends on the rows' content alone."""
    return samples.take(np.unique(row_keys(samples), return_index=True)[1])


def without_repeats(federation: Federation) -> Federation:
    """Return one fold with each row in one place. A client may be left with no rows.

    Rows that several clients hold go to each of them in turn. A test set that the user chose keeps all its
    rows. One that flce held out takes its turn too, as if the copies had been removed before the hold-out.
    """
    clients = dict(sorted(federation.clients.items()))
    whole_test = {"": federation.test} if federation.test else {}
    tests = dict(sorted(federation.client_tests.items())) or whole_test
    client_keys, test_keys = ([row_keys(rows) for rows in side.values()] for side in (clients, tests))
    tested = test_keys
    if federation.held_out and tests:
        kept = _one_copy_each([*client_keys, *test_keys])[len(clients) :]
        tested = [keys[rows] for keys, rows in zip(test_keys, kept, strict=True)]
        if 0 < sum(map(len, tested)) < sum(map(len, test_keys)):
            federation = _with_tests(federation, dict(zip(tests, kept, strict=True)))

    # A client's own repeats go first, so that they win it no larger part of what it shares with others.
    distinct = [np.unique(keys, return_index=True) for keys in client_keys]
    all_tested = np.concatenate([np.array([], dtype="S16"), *tested])
    won = _one_copy_each([keys for keys, _ in distinct])
    counted = {
        name: clients[name].take(positions[rows][~np.isin(keys[rows], all_tested)])
        for name, (keys, positions), rows in zip(clients, distinct, won, strict=True)
    }
    return replace(federation, clients=counted)


def _one_copy_each(holders: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the positions that each holder of keys keeps. Of repeated keys, the k-th keeps its k-th copy."""
    keys = np.concatenate(holders)
    order = keys.argsort(kind="stable")
    _, first, copies = np.unique(keys[order], return_index=True, return_counts=True)
    is_kept = np.zeros(len(keys), dtype=bool)
    is_kept[order[first + (copies > 1).cumsum() % copies]] = True
    return [np.flatnonzero(part) for part in np.split(is_kept, np.cumsum([*map(len, holders)])[:-1])]


def _with_tests(federation: Federation, kept: Mapping[str, np.ndarray]) -> Federation:
    if sites := federation.client_tests:
        parts = {site: rows.take(kept[site]) for site, rows in sites.items()}
        return with_test_parts(federation, parts, federation.weighting)
    assert federation.test is not None
    return replace(federation, test=federation.test.take(kept[""]))
