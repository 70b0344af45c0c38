"""Rows that a client shares with another or with the test set, and rows that it repeats.

Honest tables hold equal rows too, so each count is set against what chance would give.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple, cast

import numpy as np

from flce.audit.detectors.detector import SHARED_ROWS, Detector, Flag, FlagKind, suspect
from flce.audit.detectors.near_copies import UNSEEN, Match, find_near_copies
from flce.clients.clients import PooledData
from flce.core.features import Need
from flce.data.federation import Samples
from flce.data.split.repeated_rows import keys_of, row_pieces

TEST_ROWS = FlagKind("test rows", "holds rows of the test set")
REPEATED_ROWS = FlagKind("repeated rows", "holds rows more than once")

GRID = 0.5
"""Rows are compared as they are, and again rounded to multiples of this, which a little noise survives."""
# A count is flagged if it exceeds chance by DEVIATIONS · √chance, and by a share of the rows that matters.
DEVIATIONS = 3.0
TEST_SHARE = 0.02
CLIENT_SHARE = 0.05
REPEAT_FACTOR = 2.0
"""Clients differ, so one may repeat rows this many times as often as the others."""
NEIGHBOURS = 8
"""A row with many holders links each of them to only this many of the next, which keeps the cost linear."""
PARTNERS = 3
"""A client is compared with this many others: those with which it shares the largest part of its rows."""


@dataclass(frozen=True, eq=False)
class RowCounts:
    keys: np.ndarray
    """A hash of each distinct row with its target, sorted."""
    counts: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "RowCounts":
        """Half of each key is enough to tell rows apart, and whole numbers sort faster than bytes."""
        return cls(*np.unique(keys.view(np.uint64)[::2], return_counts=True))


def count_rows(samples: Samples) -> tuple[RowCounts, RowCounts]:
    """Count the distinct rows as they are, and after rounding. The rows are read once, a few at a time."""
    exact, rounded = [], []
    for fields in row_pieces(samples):
        exact.append(keys_of(fields))
        rounded.append(keys_of([np.rint(field.astype(np.float32) / GRID) for field in fields]))
    return RowCounts.of(np.concatenate(exact)), RowCounts.of(np.concatenate(rounded))


def overlap(one: RowCounts, other: RowCounts) -> tuple[int, float, float]:
    """Return how many distinct rows two sets share, how many of those are beyond chance, and chance's spread.

    Rows that match by chance also repeat within a set. Take two copies of each row that occurs twice or more
    in the two sets together, and let X, U and V be the expected numbers of such pairs that lie across the
    sets, within the one and within the other. If the sets were drawn independently, from any two
    distributions, then X ≤ 2 √(U V) on average, by the Cauchy–Schwarz inequality.
    """
    places = np.searchsorted(other.keys, one.keys).clip(max=len(other.keys) - 1)
    shared = other.keys[places] == one.keys
    a, b = one.counts[shared].astype(float), other.counts[places[shared]].astype(float)
    pairs = (a + b) * (a + b - 1)
    within_one, within_other = (
        np.sum(rows.counts > 1) - np.sum(own > 1) + np.sum(own * (own - 1) / pairs)
        for rows, own in ((one, a), (other, b))
    )
    chance = 2 * sqrt((within_one + UNSEEN) * (within_other + UNSEEN))
    return len(a), float(np.sum(2 * a * b / pairs)) - chance, sqrt(chance)


class CountedRows(NamedTuple):
    exact: dict[str, RowCounts]
    rounded: dict[str, RowCounts]
    test: tuple[RowCounts, RowCounts] | None
    """The test rows as they are, and after rounding."""
    near: dict[int, Match]


class CopiedRows(Detector[CountedRows]):
    name = "copied rows"
    needs = (Need.OWN_ROWS, Need.POOLED_DATA)
    raises = (TEST_ROWS, SHARED_ROWS, REPEATED_ROWS)

    def measure(self) -> CountedRows:
        table, exact, rounded = cast(PooledData, self.source.clients).table, {}, {}
        for name, rows in table.clients.items():
            exact[name], rounded[name] = count_rows(rows)
        by_name = [table.clients[name] for name in self.clients]
        near = find_near_copies(by_name, table.test, self.source.settings.seed)
        return CountedRows(exact, rounded, None if table.test is None else count_rows(table.test), near)

    def judge(self, found: CountedRows) -> Iterator[Flag]:
        flags: list[Flag] = []
        if found.test:
            flags += _test_rows(found.exact, found.test[0], "are also")
            flags += _test_rows(found.rounded, found.test[1], "are, after rounding, also")
        flags += [*_shared(found.exact, "are also"), *_shared(found.rounded, "are, after rounding, also")]
        flags += _near_copies(self.clients, found.near)
        yield from flags
        # Noisy copies never repeat, so they would make the honest clients' repeats look too many.
        copiers = {flag.client for flag in flags}
        yield from _repeated({name: rows for name, rows in found.exact.items() if name not in copiers})

    def note(self, found: CountedRows) -> Iterator[str]:
        others = "the other clients’ and the test set’s" if found.test else "the other clients’"
        yield f"Each client’s rows were compared with each other, and with {others}."


def _beyond_chance(one: RowCounts, other: RowCounts, least: float) -> tuple[int, int] | None:
    """Return the distinct rows shared and how many chance explains, if the rest are `least` or more."""
    shared, excess, spread = overlap(one, other)
    return (shared, round(shared - excess)) if excess >= max(least, DEVIATIONS * spread) else None


def _test_rows(clients: Mapping[str, RowCounts], test: RowCounts, verb: str) -> Iterator[Flag]:
    for name, own in clients.items():
        if found := _beyond_chance(own, test, TEST_SHARE * min(len(own.keys), len(test.keys))):
            shared, chance = found
            text = (
                f"{shared:,} of its {len(own.keys):,} distinct rows {verb} among the test set’s "
                f"{len(test.keys):,}, with the same target. Chance explains at most about {chance:,}."
            )
            yield suspect(name, TEST_ROWS, text, shared=shared, rows=len(own.keys), chance=chance)


def _shared(clients: Mapping[str, RowCounts], verb: str) -> Iterator[Flag]:
    names, counts = list(clients), list(clients.values())
    for client, partners in _likely_partners(counts).items():
        own = counts[client]
        found = {
            names[other]: match
            for other in partners
            if (match := _beyond_chance(own, counts[other], CLIENT_SHARE * len(own.keys)))
        }
        if found:
            closest, *others = sorted(found, key=lambda name: (-found[name][0], name))
            shared, chance = found[closest]
            also = f" It shares rows with {' and '.join(others)} too." if others else ""
            text = (
                f"{shared:,} of its {len(own.keys):,} distinct rows {verb} held by {closest}, with the same "
                f"target. Chance explains at most about {chance:,}.{also} The rows do not show who had them "
                "first."
            )
            yield suspect(names[client], SHARED_ROWS, text, shared=shared, rows=len(own.keys), chance=chance)


def _likely_partners(clients: list[RowCounts]) -> dict[int, list[int]]:
    """Return, for each client that shares more than a few rows, the others that are worth comparing."""
    n, sizes = len(clients), np.array([len(client.keys) for client in clients])
    keys = np.concatenate([client.keys for client in clients])
    order = np.argsort(keys, kind="stable")
    keys, holders = keys[order], np.repeat(np.arange(n), sizes)[order]
    links = []
    for gap in range(1, NEIGHBOURS + 1):
        same = keys[gap:] == keys[:-gap]
        first, second = holders[:-gap][same], holders[gap:][same]
        links += [first * n + second, second * n + first]
    pairs, shared = np.unique(np.concatenate(links), return_counts=True)
    many = shared > 2 * UNSEEN
    one, other = np.divmod(pairs[many], n)
    partners: dict[int, list[int]] = {}
    for pair in np.argsort(-shared[many] / np.sqrt(sizes[one] * sizes[other]), kind="stable"):
        partners.setdefault(int(one[pair]), []).append(int(other[pair]))
    return {client: others[:PARTNERS] for client, others in partners.items()}


def _near_copies(names: Sequence[str], matches: Mapping[int, Match]) -> Iterator[Flag]:
    for client, (_, other, pairs, chance) in matches.items():
        is_test = other == len(names)
        holder = "the test set" if is_test else names[other]
        text = (
            f"{pairs:,} of its rows are each nearest to a row of {holder} that is nearest to them in turn, "
            f"as slightly changed copies would be. Chance explains at most about "
            f"{chance:,}.{'' if is_test else ' The rows do not show who had them first.'}"
        )
        yield suspect(names[client], TEST_ROWS if is_test else SHARED_ROWS, text, pairs=pairs, chance=chance)


def _repeated(clients: Mapping[str, RowCounts]) -> Iterator[Flag]:
    """Repeats grow with the rows if a client enters some twice, and by chance with their square."""
    if len(clients) < 2:
        return
    rows = np.array([own.counts.sum() for own in clients.values()], dtype=float)
    repeats = rows - [len(own.keys) for own in clients.values()]
    of_others = repeats.sum() - repeats + UNSEEN
    chance = np.maximum(*(of_others * size / (size.sum() - size) for size in (rows, rows**2)))
    margin = np.maximum(DEVIATIONS * np.sqrt(chance + UNSEEN), CLIENT_SHARE * rows)
    names = list(clients)
    for i in np.flatnonzero(repeats > REPEAT_FACTOR * chance + margin):
        text = (
            f"{repeats[i]:,.0f} of its {rows[i]:,.0f} rows are copies of its other rows. At the other "
            f"clients’ rate, there would be about {chance[i]:,.0f}."
        )
        yield suspect(names[i], REPEATED_ROWS, text, repeats=repeats[i], rows=rows[i], chance=chance[i])
