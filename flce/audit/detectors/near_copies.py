"""Rows that were copied from another client or from the test set, and then changed a little.

Two rows are a pair if each is the other's nearest neighbour. Let X pairs lie across two holders, and U and V
within each. If the holders drew their rows independently, from any two distributions, then X ≤ 2 √(U V) on
average, as in `rows.overlap`. A copy pairs with its original instead. No distance counts as small in itself,
so a table whose rows are naturally alike raises no flag.
"""

from collections import Counter
from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from flce.data.federation import Samples
from flce.data.split.repeated_rows import keys_of, row_pieces

MOST_ROWS = 4_000
WIDTH = 128
UNSEEN = 3.0
"""Added to each count from which chance is estimated: a count of 0 is likely enough with a mean of 3."""
DEVIATIONS = 4.0
"""Two holders are flagged if the pairs across them exceed chance by this many standard deviations."""


class Match(NamedTuple):
    deviations: float
    other: int
    pairs: int
    chance: int


def find_near_copies(clients: Sequence[Samples], test: Samples | None, seed: int) -> dict[int, Match]:
    """Return the closest other holder of each client that pairs beyond chance. The test set comes last."""
    found, closest = count_pairs([*clients, test] if test else clients, seed), dict[int, Match]()
    for (one, other), pairs in sorted(found.items()):
        if one != other and one < len(clients):
            u, v = found[one, one] + UNSEEN, found[other, other] + UNSEEN
            chance = 2 * sqrt(u * v)
            match = Match((pairs - chance) / sqrt(chance + u + v), other, pairs, round(chance))
            closest[one] = max(match, closest.get(one, match))
    # If every client has a close match, that is the tables' design, such as a row for each day at each site.
    if sum(match.deviations > DEVIATIONS / 2 for match in closest.values()) == len(clients):
        return {}
    return {client: match for client, match in closest.items() if match.deviations >= DEVIATIONS}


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
