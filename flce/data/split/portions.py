"""Portions of a client's rows: a half, or a shard. Pooled clients and live sites take them alike."""

from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveInt

from flce.data.federation import Samples


class Half(BaseModel, frozen=True, extra="forbid"):
    """A random half of the rows, rounded up, or of the groups if the rows have them."""

    kind: Literal["half"] = "half"


class Shard(BaseModel, frozen=True, extra="forbid"):
    """One of `count` shards of exactly `rows` rows, to which the rows are dealt at random.

    Rows that are left over are not used. If there are too few, the first ones are dealt again.
    """

    kind: Literal["shard"] = "shard"
    number: NonNegativeInt
    count: PositiveInt
    rows: PositiveInt
    seed: tuple[NonNegativeInt, ...]
    keep_repeats: bool
    """Whether equal rows each count. Otherwise the holder keeps one copy of each before it deals."""


Portion = Half | Shard | None
"""Which of its training rows a client uses. None stands for all."""


def take_portion(rows: Samples, portion: Portion, seed: int) -> Samples:
    """Return a portion of the rows. `seed` chooses a half."""
    if portion is None:
        return rows
    if isinstance(portion, Shard):
        places = (portion.number * portion.rows + np.arange(portion.rows)) % len(rows)
        return rows.take(_dealing_order(len(rows), portion.seed)[places])
    groups = np.arange(len(rows)) if rows.groups is None else rows.groups
    distinct = np.random.default_rng([seed, 5]).permutation(np.unique(groups))
    return rows.take(np.flatnonzero(np.isin(groups, distinct[: (len(distinct) + 1) // 2])))


@lru_cache(maxsize=1)
def _dealing_order(n_rows: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(n_rows)
