"""Portions of a client's rows: a fraction, or a shard. Pooled clients and live sites take them alike."""

import math
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from flce.data.federation import Samples


class Fraction(BaseModel, frozen=True, extra="forbid"):
    """A random share of the rows. It takes whole groups but for the last, and holds every smaller share."""

    kind: Literal["fraction"] = "fraction"
    share: Annotated[float, Field(gt=0, lt=1)]
    seed: NonNegativeInt

    def rows_of(self, n_rows: int) -> int:
        return math.ceil(self.share * n_rows)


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

    def rows_of(self, n_rows: int) -> int:
        return self.rows


Portion = Fraction | Shard | None
"""Which of its training rows a client uses. None stands for all."""


def take_portion(rows: Samples, portion: Portion) -> Samples:
    if portion is None:
        return rows
    if isinstance(portion, Shard):
        places = (portion.number * portion.rows + np.arange(portion.rows)) % len(rows)
        return rows.take(_dealing_order(len(rows), portion.seed)[places])
    groups = np.arange(len(rows)) if rows.groups is None else np.unique_inverse(rows.groups).inverse_indices
    turns = np.random.default_rng([portion.seed, 5]).permutation(groups.max() + 1)[groups]
    return rows.take(np.sort(np.argsort(turns, kind="stable")[: portion.rows_of(len(rows))]))


@lru_cache(maxsize=1)
def _dealing_order(n_rows: int, seed: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(seed).permutation(n_rows)
