"""Cutting clients' rows into shards of one size, so that it does not matter under which names they come."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from flce.core.errors import InputError
from flce.core.shard_ownership import ShardOwnership, shard_names
from flce.data.federation import Federation, Samples
from flce.data.split.repeated_rows import row_keys, without_repeats

FEWEST_SHARDS = 20
MOST_SHARDS = 100
"""By default, all rows make about so many shards."""
KEEP_REPEATS = "--method-option keep_repeats=true"


def default_shard_rows(counts: Sequence[int]) -> int:
    """Return a twentieth of all rows, or less if most rows are with clients that are smaller than that."""
    sizes, total = np.sort(counts), sum(counts)
    typical = sizes[np.searchsorted(sizes.cumsum(), total / 2)]
    return max(1, round(float(np.clip(typical, total / MOST_SHARDS, total / FEWEST_SHARDS))))


def count_shards(n_rows: int, shard_rows: int) -> int:
    """Return the whole number of shards that comes nearest to so many rows, and at least 1."""
    return max(1, (2 * n_rows + shard_rows) // (2 * shard_rows))


def distinct_rows(samples: Samples) -> Samples:
    """Return each row once, in an order that depends on the rows' content alone."""
    return samples.take(np.unique(row_keys(samples), return_index=True)[1])


def cut_rows(
    samples: Samples, shard_rows: int, seed: int | Sequence[int], n_shards: int | None = None
) -> list[Samples]:
    """Deal one client's rows at random to shards of exactly `shard_rows` rows, by default `count_shards`.

    A remainder of under half a shard is left out. A larger one is filled up with rows that were dealt before.
    """
    order = np.random.default_rng(seed).permutation(len(samples))
    dealt = np.resize(order, (n_shards or count_shards(len(samples), shard_rows), shard_rows))
    return [samples.take(rows) for rows in dealt]


def shard_federation(
    federation: Federation,
    owners: Mapping[str, Sequence[str]],
    shard_rows: int | None,
    seed: int,
    keep_repeats: bool = False,
) -> tuple[Federation, ShardOwnership]:
    """Return the federation whose clients are the shards, and whose rows each shard stands for.

    `owners` lists each owner's names. Owners with less than half a shard are cut together, as one.
    """
    whole = [_by_owner(fold, owners) for fold in (federation, *federation.other_folds)]
    folds = whole if keep_repeats else [without_repeats(fold) for fold in whole]
    held = {owner: rows for owner, rows in folds[0].clients.items() if len(rows)}
    counts = {owner: len(rows) for owner, rows in held.items()}
    if not counts:
        raise InputError(
            "Every row of the clients is also in the test set, so none counts. Give other test rows or, if "
            f"different cases often have equal rows, add {KEEP_REPEATS}."
        )
    shard_rows = shard_rows or default_shard_rows([*counts.values()])
    if shard_rows > (total := sum(counts.values())):
        raise InputError(f"shard_rows is {shard_rows:,}, and only {total:,} rows count in all. Lower it.")
    # A simulated cheat would lose its behaviour among other clients' rows.
    small = [owner for owner, rows in held.items() if 2 * len(rows) < shard_rows and not _misbehaves(rows)]
    groups = [[owner] for owner in held if owner not in small] + ([small] if small else [])
    sizes = [count_shards(sum(counts[owner] for owner in group), shard_rows) for group in groups]
    names = shard_names(sum(sizes))

    def in_shards(counted: Federation, given: Federation) -> Federation:
        shards = []
        for group, size in zip(groups, sizes, strict=True):
            rows = _joined([counted.clients[owner] for owner in group])
            # In another fold, all of a group's rows may count for others. Its shards still need some.
            shards += cut_rows(rows if len(rows) else given.clients[group[0]], shard_rows, [seed, 6], size)
        return replace(counted, clients=dict(zip(names, shards, strict=True)), other_folds=())

    first, *others = map(in_shards, folds, whole)
    parts = [
        {owner: counts[owner] / size for owner in group}
        for group, size in zip(groups, sizes, strict=True)
        for _ in range(size)
    ]
    return replace(first, other_folds=tuple(others)), ShardOwnership(
        shard_rows, dict(zip(names, parts, strict=True))
    )


def _by_owner(fold: Federation, owners: Mapping[str, Sequence[str]]) -> Federation:
    rows = {
        owner: _joined([fold.clients[name] for name in sorted(owners[owner])]) for owner in sorted(owners)
    }
    return replace(fold, clients=rows)


def _misbehaves(samples: Samples) -> bool:
    return samples.cheat is not None


def _joined(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    features = np.concatenate([part.features for part in parts])
    targets = np.concatenate([part.targets for part in parts])
    return replace(parts[0], features=features, targets=targets, groups=None, slices=None)
