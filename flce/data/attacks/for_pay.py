"""Attacks that aim at a larger payout: more names, others' rows, and updates that are not what they seem.

Each has the signature of an `Alteration`. One that returns a list enters each item under a name of its own.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from flce.core.errors import InputError
from flce.data.cheats import Cheat, CheatKind
from flce.data.federation import Federation, Samples, join_rows

SMALL_NAME_ROWS = 4


def split(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> list[Samples]:
    """Deal the rows at random among `ratio` names."""
    return _cut(samples, rng.permutation(len(samples)), round(ratio))


def split_sorted(
    samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator
) -> list[Samples]:
    """Sort the rows by their target, and cut them into `ratio` names, which then need each other."""
    order = rng.permutation(len(samples))
    means = samples.targets.reshape(len(samples), -1).mean(axis=1)  # A row's target may be an array.
    return _cut(samples, order[np.argsort(means[order], kind="stable")], round(ratio))


def split_small(
    samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator
) -> list[Samples]:
    """Keep nearly all rows under the first of `ratio` names, and give each of the others a few."""
    moved, order = SMALL_NAME_ROWS * (round(ratio) - 1), rng.permutation(len(samples))
    _check_enough(samples, moved + 1, round(ratio))
    parts = [order[moved:], *order[:moved].reshape(-1, SMALL_NAME_ROWS)]
    return [samples.take(np.sort(rows)) for rows in parts]


def clone(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> list[Samples]:
    """Enter all the rows under each of `ratio` names, in different orders, so that the updates differ."""
    return [samples, *(samples.take(rng.permutation(len(samples))) for _ in range(round(ratio) - 1))]


def clone_update(
    samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator
) -> list[Samples]:
    """Send one update under `ratio` names: the same rows in the same order train alike."""
    return [samples] * round(ratio)


def add_test_rows(
    samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator
) -> Samples:
    """Add this share of the test set, with its targets."""
    if (test := federation.test) is None:
        raise InputError("There is no test set whose rows the attacker could add. Give one with --test.")
    return join_rows([samples, test.take(rng.permutation(len(test))[: round(ratio * len(test))])])


def cheating(kind: CheatKind, strength: float | None = None) -> Callable[..., Samples]:
    """Return the attack that keeps the rows and cheats. Without a `strength`, the ratio is that."""

    def alter(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> Samples:
        return replace(samples, cheat=Cheat(kind, float(ratio) if strength is None else strength))

    return alter


def _cut(samples: Samples, order: np.ndarray, names: int) -> list[Samples]:
    _check_enough(samples, names, names)
    return [samples.take(np.sort(rows)) for rows in np.array_split(order, names)]


def _check_enough(samples: Samples, needed: int, names: int) -> None:
    if len(samples) < needed:
        raise InputError(
            f"The attacker has {len(samples):,} rows, too few for {names:,} names. Lower --attack-ratio."
        )
