"""Live federations in which sites train on portions of their rows: a half, or shards."""

from collections.abc import Mapping, Sequence

from flce.core.errors import InputError
from flce.core.shard_ownership import ShardOwnership, shard_names
from flce.data.split.shards import count_shards, default_shard_rows
from flce.live.protocol.messages import Half, Shard
from flce.live.server.federation import LiveFederation, Trainee


def halve(federation: LiveFederation, client: str) -> LiveFederation:
    n_rows = min(fold.holdings[client].n_half_rows for fold in (federation, *federation.other_folds()))
    _check_size(federation, client, n_rows, "Leave out --half-rows")
    return federation.with_trainees({**federation.trainees, client: Trainee(client, Half())})


def cut_into_shards(
    federation: LiveFederation,
    owners: Mapping[str, Sequence[str]],
    shard_rows: int | None,
    seed: int,
    keep_repeats: bool,
) -> tuple[LiveFederation, ShardOwnership]:
    """Have each site cut its own rows. Sites cannot join theirs, so a small one repeats rows."""
    counts = {
        site: held.n_rows if keep_repeats else held.n_distinct_rows
        for site, held in federation.holdings.items()
    }
    fewest = max(federation.connection.limits[site].min_part_rows for site in counts)
    shard_rows = shard_rows or max(fewest, default_shard_rows([*counts.values()]))
    trainees, ownership = [], []
    for owner in sorted(owners):
        for site in sorted(owners[owner]):
            _check_size(federation, site, shard_rows, "Raise the method's option shard-rows")
            count = count_shards(counts[site], shard_rows)
            for number in range(count):
                shard = Shard(
                    number=number, count=count, rows=shard_rows, seed=seed, keep_repeats=keep_repeats
                )
                trainees.append(Trainee(site, shard))
                ownership.append({owner: counts[site] / count})
    names = shard_names(len(trainees))
    shards = federation.with_trainees(dict(zip(names, trainees, strict=True)))
    return shards, ShardOwnership(shard_rows, dict(zip(names, ownership, strict=True)))


def _check_size(federation: LiveFederation, site: str, n_rows: int, remedy: str) -> None:
    if n_rows < (fewest := federation.connection.limits[site].min_part_rows):
        raise InputError(
            f"Client {site!r} trains on no fewer than {fewest:,} of its rows, and this needs {n_rows:,}. "
            f"{remedy}, or have it join with a lower --min-part-rows."
        )
