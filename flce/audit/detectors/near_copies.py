"""Rows that were copied from another client or from the test set, and then changed a little.

Two rows are a pair if each is the other's nearest neighbour. Let X pairs lie across two holders, and U and V
within each. If the holders drew their rows independently, from any two distributions, then X ≤ 2 √(U V) on
average, as in `rows.overlap`. A copy pairs with its original instead. No distance counts as small in itself,
so a table whose rows are naturally alike raises no flag.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import sqrt
from typing import NamedTuple, cast

import numpy as np
from threadpoolctl import threadpool_limits

from flce.audit.detectors.detector import SHARED_ROWS, Detector, Flag, suspect
from flce.audit.detectors.rows import TEST_ROWS, UNSEEN
from flce.clients.clients import PooledData
from flce.core.features import Need
from flce.data.federation import Samples
from flce.data.split.repeated_rows import keys_of, row_pieces

MOST_ROWS = 4_000
WIDTH = 128
DEVIATIONS = 4.0
"""Two holders are flagged if the pairs across them exceed chance by this many standard deviations."""


class Match(NamedTuple):
    deviations: float
    other: int
    pairs: int
    chance: float


class NearCopies(Detector[Counter[tuple[int, int]]]):
    """Counts the pairs by their two holders: the clients in their order, and then the test set."""

    name = "nearly equal rows"
    needs = (Need.OWN_ROWS, Need.POOLED_DATA)
    raises = (TEST_ROWS, SHARED_ROWS)

    def measure(self) -> Counter[tuple[int, int]]:
        table = cast(PooledData, self.source.clients).table
        holders = [table.clients[name] for name in self.clients] + ([table.test] if table.test else [])
        return count_pairs(holders, self.source.settings.seed)

    def judge(self, found: Counter[tuple[int, int]]) -> Iterator[Flag]:
        closest: dict[int, Match] = {}
        for (one, other), pairs in sorted(found.items()):
            if one != other and one < len(self.clients):
                u, v = found[one, one] + UNSEEN, found[other, other] + UNSEEN
                chance = 2 * sqrt(u * v)
                match = Match((pairs - chance) / sqrt(chance + u + v), other, pairs, chance)
                closest[one] = max(match, closest.get(one, match))
        # If this holds of every client, it is the tables' design, such as a row for each day at each site.
        if sum(match.deviations > DEVIATIONS / 2 for match in closest.values()) == len(self.clients):
            return
        for one, (deviations, other, pairs, chance) in closest.items():
            if deviations >= DEVIATIONS:
                is_test = other == len(self.clients)
                text = (
                    f"{pairs:,} of the rows that were compared each have their nearest neighbour in "
                    f"{'the test set' if is_test else self.clients[other]}, and are its nearest in turn, as "
                    f"slightly changed copies would. Chance explains at most about {chance:,.0f}."
                ) + ("" if is_test else " The rows do not show who had them first.")
                kind = TEST_ROWS if is_test else SHARED_ROWS
                yield suspect(self.clients[one], kind, text, pairs=pairs, chance=round(chance))

    def note(self, found: Counter[tuple[int, int]]) -> Iterator[str]:
        yield f"Up to {MOST_ROWS:,} rows were searched for slightly changed copies."


def count_pairs(holders: Sequence[Samples], seed: int) -> Counter[tuple[int, int]]:
    """Count the pairs of mutual nearest neighbours by their holders, both ways round."""
    from sklearn.neighbors import NearestNeighbors

    samples = _sample(holders, seed)
    owners = np.repeat(list(samples), [len(rows) for rows in samples.values()])
    pieces = (fields for rows in samples.values() for fields in row_pieces(rows))
    keys, points = map(np.concatenate, zip(*((keys_of(f[:-1]), _points(f)) for f in pieces), strict=True))
    # Of rows with equal features, one is kept at random. In a random order, no tie favours a holder.
    order = np.random.default_rng([seed, 1]).permutation(len(keys))
    kept = order[np.sort(np.unique(keys[order], return_index=True)[1])]
    owners, points = owners[kept], points[kept]
    if not (spread := points.std(axis=0)).any():
        return Counter()
    points = ((points - points.mean(axis=0)) / spread.clip(min=1))[:, spread > 0]  # Units may be large.
    with threadpool_limits(1):
        nearest = NearestNeighbors(n_neighbors=1, algorithm="brute").fit(points).kneighbors()[1][:, 0]
    rows = np.arange(len(points))
    first = rows[(nearest[nearest] == rows) & ((owners != owners[nearest]) | (rows < nearest))]
    return Counter(zip(owners[first].tolist(), owners[nearest[first]].tolist(), strict=True))


def _sample(holders: Sequence[Samples], seed: int) -> dict[int, Samples]:
    """Take the rows that lie furthest in a random direction. A random sample would part rows from copies."""
    pieces = (_numbers(fields[:-1]) for rows in holders for fields in row_pieces(rows))
    heights = np.concatenate([x @ np.random.default_rng(seed).normal(size=x.shape[1]) for x in pieces])
    order = np.lexsort((np.random.default_rng([seed, 2]).random(len(heights)), heights))
    parts = np.split(order.argsort() < MOST_ROWS, np.cumsum([len(rows) for rows in holders])[:-1])
    return {i: holders[i].take(np.flatnonzero(part)) for i, part in enumerate(parts) if part.any()}


def _numbers(fields: Sequence[np.ndarray]) -> np.ndarray:
    joined = np.hstack([field.reshape(len(field), -1) for field in fields], dtype=np.float32)
    return np.nan_to_num(joined, copy=False, posinf=0, neginf=0)


def _points(fields: Sequence[np.ndarray]) -> np.ndarray:
    """Fold rows onto WIDTH numbers, with random signs. That keeps distances, and roughly so in wider rows."""
    numbers = _numbers([fields[-1], *fields[:-1]])
    numbers *= np.random.default_rng(0).choice([-1, 1], numbers.shape[1])
    padded = np.pad(numbers, [(0, 0), (0, -numbers.shape[1] % WIDTH)])
    return np.asarray(padded.reshape(len(numbers), -1, WIDTH).sum(axis=1))
