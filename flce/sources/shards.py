"""Cutting a source's rows into equal shards, which then train as clients."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from flce.clients.clients import Holder, Part, RowClients
from flce.core.errors import InputError
from flce.core.features import require
from flce.core.shard_ownership import ShardOwnership, shard_names
from flce.core.valuation import RULES
from flce.data.federation import Deal
from flce.data.split.portions import Shard
from flce.sources.source import Source

FEWEST_SHARDS = 20
MOST_SHARDS = 100
"""By default, all rows make between so many shards."""
KEEP_REPEATS = "--method-option keep_repeats=true"


def cut_into_shards(
    source: Source, shard_rows: int | None, keep_repeats: bool, rules: int = RULES
) -> tuple[RowClients, ShardOwnership]:
    """Cut each owner's rows into shards of one size. Return the shards as clients, and the owner of each.

    Holders with less than half a shard are cut together if they can be, and else repeat their rows.
    `rules` is the version under which a stored result was cut.
    """
    require(source.kind, "shards")
    given, seed = cast(RowClients, source.clients), source.settings.seed
    owners = dict(sorted(source.owners.names.items()))
    clients, holders = given.for_shards(owners, keep_repeats)
    if rules == 1:
        counts = {name: holder.rows_by_fold[0] for name, holder in holders.items()}
    elif n_folds := source.settings.dealt_folds:  # All seeds must have the same shards, so one deal counts.
        first = cast(RowClients, source.loaded).dealt(Deal(n_folds, 0))
        counts = _rows_that_count(first, first.for_shards(owners, keep_repeats)[1])
    else:
        counts = _rows_that_count(given, holders)
    counts = {name: count for name, count in counts.items() if count}
    shard_rows = _checked_size(shard_rows, [*counts.values()], clients.fewest_rows)

    small = tuple(
        name for name in counts if 2 * counts[name] < shard_rows and holders[name].can_share_a_shard
    )
    groups = [(name,) for name in counts if name not in small] + ([small] if small else [])
    stream = (seed,) if rules == 1 and source.kind == "live" else (seed, 6)
    parts, owned = [], []
    for group in groups:
        count = max(1, (2 * sum(counts[name] for name in group) + shard_rows) // (2 * shard_rows))
        for number in range(count):
            shard = Shard(number=number, count=count, rows=shard_rows, seed=stream, keep_repeats=keep_repeats)
            parts.append(Part(group, shard))
            owned.append({holders[name].owner: counts[name] / count for name in group})
    names = shard_names(len(parts))
    shards = clients.portion(dict(zip(names, parts, strict=True)))
    return shards, ShardOwnership(shard_rows, dict(zip(names, owned, strict=True)))


def default_shard_rows(counts: Sequence[int]) -> int:
    """Return a twentieth of all rows, or less if most rows are with clients that are smaller than that."""
    sizes, total = np.sort(counts), sum(counts)
    typical = sizes[np.searchsorted(sizes.cumsum(), total / 2)]
    return max(1, round(float(np.clip(typical, total / MOST_SHARDS, total / FEWEST_SHARDS))))


def _rows_that_count(clients: RowClients, holders: Mapping[str, Holder]) -> dict[str, int]:
    """Return the rows for which each holder is paid.

    With k folds, that is (k − 1)/k of all its rows that count, however the folds happened to fall. So a
    newcomer, none of whose rows are tested, has no more shards than an equal client that gives test rows.
    """
    by_fold, all_rows = clients.training_rows(), clients.describe()["rows"]
    n_folds, trained = len(by_fold), dict(zip(clients.names, by_fold.mean(axis=0), strict=True))

    def count(holder: Holder) -> int:
        due = sum(all_rows[name] for name in holder.names) * ((n_folds - 1) / n_folds or 1)
        return round(float(np.mean(holder.rows_by_fold) * due / sum(trained[name] for name in holder.names)))

    return {name: count(holder) for name, holder in holders.items()}


def _checked_size(shard_rows: int | None, counts: Sequence[int], fewest: int) -> int:
    if not counts:
        raise InputError(
            "Every row of the clients is also in the test set, so none counts. Give other test rows or, if "
            f"different cases often have equal rows, add {KEEP_REPEATS}."
        )
    if shard_rows and shard_rows > sum(counts):
        raise InputError(
            f"shard_rows is {shard_rows:,}, and only {sum(counts):,} rows count in all. Lower it."
        )
    return shard_rows or max(fewest, default_shard_rows(counts))
