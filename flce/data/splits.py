"""Seeded choices of rows: samples, hold-outs, and partitions among clients."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from flce.core.errors import InputError
from flce.data.federation import Federation, Samples, Weighting

TEST_SHARE = 0.1
REDRAWS = 100

# Each kind of choice has its own random stream, so that changing one leaves the others as they were.
_SAMPLE, _TEST, _VALIDATION, _PARTITION = range(0x5B117, 0x5B117 + 4)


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


def pool(parts: Iterable[Samples]) -> Samples:
    """Join the clients' held-out rows, in an order that depends on neither their names nor their order."""
    parts = sorted((part for part in parts if len(part)), key=lambda part: part.digest)
    if not parts:
        raise InputError(
            "No client has the five rows that it takes to hold one out. Add rows, or a --test file."
        )
    return Samples(np.concatenate([p.features for p in parts]), np.concatenate([p.targets for p in parts]))


def check_weighting_applies(weighting: Weighting | None, *, has_test: bool) -> None:
    if weighting is not None and not has_test:
        raise InputError("There are no test rows to weight. Give test=, or leave out hold_out=False.")


def with_test_parts(
    federation: Federation, parts: Mapping[str, Samples], weighting: Weighting | None
) -> Federation:
    """Make the parts the test set. With a `weighting`, each also stays with the client that its key names."""
    own = {name: Samples(p.features, p.targets) for name, p in parts.items() if weighting and len(p)}
    return replace(federation, test=pool(parts.values()), client_tests=own, weighting=weighting or "rows")


def with_hold_out(
    federation: Federation, seed: int, stream: int = _TEST, weighting: Weighting | None = None
) -> Federation:
    """Make a tenth of each client's rows the test set. Clients that held their test rows hold these too."""
    clients, held = {}, {}
    for name, samples in federation.clients.items():
        kept, out = hold_out(np.arange(len(samples)), seed, stream)
        clients[name], held[name] = samples.take(kept), samples.take(out)
    if weighting is None and federation.client_tests:
        weighting = federation.weighting
    return with_test_parts(replace(federation, clients=clients), held, weighting)


def validation_split(federation: Federation, seed: int) -> Federation:
    """Return a federation to tune on: its test set is a tenth of each client's rows, not the real one."""
    return with_hold_out(federation, seed, _VALIDATION)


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
