"""Seeded choices of rows: samples, hold-outs, and partitions among clients."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Federation, Samples, Weighting
from flce.data.split.fold_assignment import NEVER, TEST_SHARE, group_turns, latest_turns

REDRAWS = 100

# Each kind of choice has its own random stream, so that changing one leaves the others as they were.
_SAMPLE, _TEST, _VALIDATION, _PARTITION = range(0x5B117, 0x5B117 + 4)

RowsByClient = dict[str, np.ndarray]
"""Positions of rows, by client."""

log = logging.getLogger("flce")


def generator(seed: int, *stream: int) -> np.random.Generator:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"Bad seed {seed!r}. Give a whole number, 0 or more.")
    return np.random.default_rng([seed, *stream])


def sample(rows: np.ndarray, count: int | None, seed: int) -> np.ndarray:
    """Keep at most `count` of the rows, in their order."""
    if count is None or count >= len(rows):
        return rows
    return rows[np.sort(generator(seed, len(rows), _SAMPLE).permutation(len(rows))[:count])]


def sample_clients(clients: Mapping[str, np.ndarray], count: int | None, seed: int) -> dict[str, np.ndarray]:
    """Keep at most `count` rows in all: one for each client, and the same share of the rest."""
    total, n = sum(map(len, clients.values())), len(clients)
    if count is None or count >= total:
        return dict(clients)
    if count < n:
        raise InputError(f"{count} rows are too few for {n} clients. Raise --max-rows.")
    return {
        name: sample(rows, 1 + (len(rows) - 1) * (count - n) // (total - n), seed)
        for name, rows in clients.items()
    }


def hold_out(rows: np.ndarray, seed: int, stream: int = _TEST) -> tuple[np.ndarray, np.ndarray]:
    """Split rows into (kept, held out). The choice depends on the seed and their number alone."""
    held = generator(seed, len(rows), stream).permutation(len(rows))
    held = np.sort(held[: int(TEST_SHARE * len(rows) + 0.5)])
    return np.delete(rows, held), rows[held]


def hold_outs(
    clients: Mapping[str, np.ndarray],
    seed: int,
    *,
    folds: int | None = None,
    groups: np.ndarray | None = None,
    dates: np.ndarray | None = None,
    stream: int = _TEST,
    sees_all: bool = True,
) -> list[tuple[RowsByClient, RowsByClient]]:
    """Split each client's rows into (kept, held out): a tenth, or in each of the `folds` another part.

    `groups` and `dates` are indexed by the rows. A group stays on one side, and with dates the latest rows
    are held out. A site that splits its own rows sets `sees_all` to false: it then agrees with the other
    sites on every group, even if that leaves it without test rows.
    """
    parts = list(clients.values())
    grouped = None if groups is None else [groups[rows] for rows in parts]
    if dates is not None:
        turns = latest_turns([dates[rows] for rows in parts], grouped)
    elif grouped is not None:
        turns = group_turns(grouped, int(generator(seed, stream).integers(2**63)), folds, even_out=sees_all)
    else:
        turns = [_row_turns(len(rows), seed, folds, stream) for rows in parts]
    if sees_all:
        _check_turns(np.concatenate(turns), folds, has_groups=groups is not None, has_dates=dates is not None)
    own = list(zip(clients, parts, turns, strict=True))
    return [
        ({name: rows[t != fold] for name, rows, t in own}, {name: rows[t == fold] for name, rows, t in own})
        for fold in range(folds or 1)
    ]


def _row_turns(count: int, seed: int, folds: int | None, stream: int) -> np.ndarray:
    turns = np.full(count, NEVER)
    if folds is None:
        turns[hold_out(np.arange(count), seed, stream)[1]] = 0
    elif count > 1:
        rng = generator(seed, count, stream)
        # Dealing starts at a random fold, or the first would get every client's spare row.
        turns = (rng.permutation(count) + rng.integers(folds)) % folds
    return turns


def _check_turns(turns: np.ndarray, folds: int | None, *, has_groups: bool, has_dates: bool) -> None:
    if not np.bincount(turns[turns != NEVER], minlength=folds or 1).all():
        if folds:
            raise InputError(
                f"There are too few {'groups' if has_groups else 'rows'} for {folds} folds. Use fewer "
                "--folds."
            )
        if has_dates:
            raise InputError(
                "No rows are late enough to hold out: a client needs five rows and two different dates, and "
                "with --group a group that starts later than another. Check --latest, or give a --test file."
            )
        if has_groups:
            raise InputError(
                "No group can be held out without leaving a client empty. Check --group, or give a --test "
                "file."
            )
    if folds and (untested := np.sum(turns == NEVER)):
        log.warning("Rows that no fold tests, because their client would have none left: %d.", untested)


def pool(parts: Iterable[Samples]) -> Samples:
    """Join the clients' held-out rows, in an order that depends on neither their names nor their order."""
    parts = sorted((part for part in parts if len(part)), key=lambda part: part.digest)
    if not parts:
        raise InputError(
            "No client has the five rows that it takes to hold one out. Add rows, or a --test file."
        )
    return Samples(
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.targets for part in parts]),
        groups=_joined([part.groups for part in parts]),
        slices=_joined([part.slices for part in parts]),
    )


def _joined(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if len(present) == len(arrays) else None


def check_weighting_applies(weighting: Weighting | None, *, has_test: bool) -> None:
    if weighting is not None and not has_test:
        raise InputError("There are no test rows to weight. Give test=, or leave out hold_out=False.")


def with_test_parts(
    federation: Federation, parts: Mapping[str, Samples], weighting: Weighting | None
) -> Federation:
    """Make the parts the test set. With a `weighting`, each also stays with the client that its key names."""
    own = {name: replace(p, free_ride=None, cheat=None) for name, p in parts.items() if weighting and len(p)}
    return replace(federation, test=pool(parts.values()), client_tests=own, weighting=weighting or "rows")


def with_hold_out(
    federation: Federation,
    seed: int,
    stream: int = _TEST,
    weighting: Weighting | None = None,
    folds: int | None = None,
) -> Federation:
    """Make a tenth of each client's rows the test set, or in each of the `folds` another part.

    Groups stay whole. Clients that held their test rows hold these too.
    """
    if weighting is None and federation.client_tests:
        weighting = federation.weighting
    clients = federation.clients
    starts = dict(zip(clients, np.cumsum([0, *federation.sizes]), strict=False))
    rows = {name: starts[name] + np.arange(len(samples)) for name, samples in clients.items()}
    groups = None
    if any(samples.groups is not None for samples in clients.values()):
        # An attack may have replaced a client's rows. Each of those is then a group of its own.
        groups = np.concatenate([-1 - rows[n] if s.groups is None else s.groups for n, s in clients.items()])

    def taken(chosen: RowsByClient) -> dict[str, Samples]:
        return {name: clients[name].take(own - starts[name]) for name, own in chosen.items()}

    splits = hold_outs(rows, seed, folds=folds, groups=groups, stream=stream)
    split = replace(federation, held_out=True, untested_rows=count_untested(splits))
    return as_folds(
        [
            with_test_parts(replace(split, clients=taken(kept)), taken(held), weighting)
            for kept, held in splits
        ]
    )


def count_untested(splits: Sequence[tuple[RowsByClient, RowsByClient]]) -> dict[str, int]:
    """Count each client's rows that are kept in every one of some (kept, held out)."""
    (kept, _), *others = splits
    return {
        name: len(rows) - sum(len(held.get(name, ())) for _, held in others) for name, rows in kept.items()
    }


def as_folds(federations: Sequence[Federation]) -> Federation:
    """Return the first federation, with the others as its other folds."""
    first, *others = (replace(federation, other_folds=()) for federation in federations)
    return replace(first, other_folds=tuple(others))


def in_every_fold(federation: Federation, change: Callable[[Federation], Federation]) -> Federation:
    """Make the same change to each fold."""
    return as_folds([change(fold) for fold in federation.folds])


def validation_split(federation: Federation, seed: int) -> Federation:
    """Return a federation to tune on: its test set is a tenth of each client's rows, not the real one."""
    clients = {name: replace(samples, slices=None) for name, samples in federation.clients.items()}
    split = with_hold_out(replace(federation, clients=clients, explain_by=None), seed, _VALIDATION)
    return replace(split, held_out=False)


def strata(targets: np.ndarray) -> np.ndarray:
    """Return each row's class, or the quartile of its regression target."""
    if targets.dtype.kind != "f":
        return targets
    return np.searchsorted(np.quantile(targets, [0.25, 0.5, 0.75]), targets)


def partition(
    targets: np.ndarray, clients: int, kind: str, alpha: float | None, seed: int
) -> dict[str, np.ndarray]:
    """Deal row positions to clients c0, c1, ..., none of which is left empty (Chen et al., section 6.1.4).

    `iid` deals equal shares, `quantity` shares from Dirichlet(alpha), and `label` such shares of each class.
    """
    if clients > len(targets):
        raise InputError(f"{len(targets):,} training rows are too few for {clients:,} clients. Use fewer.")
    rng = generator(seed, _PARTITION)
    order = rng.permutation(len(targets))
    groups = strata(targets)[order] if kind == "label" else np.zeros(len(targets), int)
    sizes = np.bincount(groups)
    if alpha is None:
        counts = _counts(np.full((1, clients), 1 / clients), sizes)
    else:
        counts = _dirichlet_counts(sizes, clients, alpha, rng)
    owners = np.empty(len(targets), int)
    owners[order[np.argsort(groups, kind="stable")]] = np.concatenate(
        [np.repeat(np.arange(clients), row) for row in counts]
    )
    rows = np.split(np.argsort(owners, kind="stable"), counts.sum(axis=0).cumsum()[:-1])
    return {f"c{i}": part for i, part in enumerate(rows)}


def _dirichlet_counts(sizes: np.ndarray, clients: int, alpha: float, rng: np.random.Generator) -> np.ndarray:
    """Return the rows of each (group, client), drawing again while a client has none."""
    for _ in range(REDRAWS):
        counts = _counts(rng.dirichlet(np.full(clients, alpha), len(sizes)), sizes)
        totals = counts.sum(axis=0)
        if totals.all():
            break
    # With many clients nearly every draw leaves some empty. Each takes one row from the largest.
    for empty in np.flatnonzero(totals == 0):
        largest = totals.argmax()
        counts[counts[:, largest].argmax(), [largest, empty]] += [-1, 1]
        totals[largest] -= 1
    return counts


def _counts(shares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Round shares (group, client) of each group's rows to whole rows that add up."""
    bounds = np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(int)
    return np.diff(bounds, axis=1, prepend=0)
