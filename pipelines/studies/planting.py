"""Ways to deal rows among clients so that something is known about their worth."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from flce.core.errors import InputError
from flce.data.attacks.catalogue import shuffle_labels
from flce.data.cheats import Cheat
from flce.data.federation import Federation, Samples, join_rows
from flce.data.split.partition import partition

N_CLIENTS = 6
SIZE_ALPHA, CLASS_ALPHA = 1.0, 0.8
MOST_SHUFFLED = 0.75
MOST_NOISE = 2.0
"""In standard deviations of each feature."""
STRETCH = 3.0


@dataclass(frozen=True, eq=False)
class Planted:
    """Clients, and what is known of them by their positions."""

    clients: list[Samples]
    quality: list[float] = field(default_factory=list)
    """A client of higher quality is known to be worth more. Nothing is known of two with the same."""
    roles: dict[int, str] = field(default_factory=dict)
    """One of `twin`, `idle`, and `long` for a twin that lengthens its updates."""


def sizes(pool: Federation, rng: np.random.Generator) -> Planted:
    """Equally good rows in unequal numbers."""
    clients = _deal(pool, "quantity", SIZE_ALPHA, rng)
    return Planted(clients, [len(rows) for rows in clients])


def classes(pool: Federation, rng: np.random.Generator) -> Planted:
    """Unequal mixes of the classes, or of the target's ranges."""
    return Planted(_deal(pool, "label", CLASS_ALPHA, rng))


def noisy_labels(pool: Federation, rng: np.random.Generator) -> Planted:
    """Equal numbers of rows, of whose targets a graded share is shuffled."""
    grades = rng.permutation(np.linspace(0, MOST_SHUFFLED, N_CLIENTS))
    graded = zip(_deal(pool, "iid", None, rng), grades, strict=True)
    return Planted([shuffle_labels(rows, pool, grade, rng) for rows, grade in graded], (-grades).tolist())


def noisy_features(pool: Federation, rng: np.random.Generator) -> Planted:
    """Equal numbers of rows, with graded Gaussian noise on every feature."""
    grades = rng.permutation(np.linspace(0, MOST_NOISE, N_CLIENTS))
    spread = join_rows(pool.clients.values()).features.std(axis=0)
    clients = [
        replace(rows, features=rng.normal(rows.features, grade * spread).astype(np.float32))
        for rows, grade in zip(_deal(pool, "iid", None, rng), grades, strict=True)
    ]
    return Planted(clients, (-grades).tolist())


def mixed(pool: Federation, rng: np.random.Generator) -> Planted:
    """Unequal numbers of rows, and two clients of whose targets some or most are shuffled."""
    grades = [MOST_SHUFFLED, MOST_SHUFFLED / 2] + [0] * (N_CLIENTS - 2)
    graded = zip(_deal(pool, "quantity", SIZE_ALPHA, rng), grades, strict=True)
    return Planted([shuffle_labels(rows, pool, grade, rng) for rows, grade in graded])


def sole_owner(pool: Federation, rng: np.random.Generator) -> Planted:
    """Equal numbers of rows. One client alone has rows of one class, and they are half of what it holds."""
    if pool.task != "multiclass":
        raise InputError(f"A sole owner needs more than two classes, which {pool.name} lacks.")
    rows = join_rows(pool.clients.values())
    order = rng.permutation(len(rows))
    is_rare = rows.targets[order] == rng.choice(np.unique(rows.targets))
    common = order[~is_rare]
    size = len(common) // N_CLIENTS
    parts = list(common[: size * N_CLIENTS].reshape(N_CLIENTS, size))
    rare = order[is_rare][: size // 2]
    parts[0] = np.concatenate([rare, parts[0][len(rare) :]])
    return Planted([rows.take(part) for part in parts], [1.0] + [0.0] * (N_CLIENTS - 1))


def twins(pool: Federation, rng: np.random.Generator) -> Planted:
    """Unequal numbers of rows. Two clients hold the same ones, in different orders."""
    first, *others = _deal(pool, "quantity", SIZE_ALPHA, rng, N_CLIENTS - 1)
    return Planted([first, first.take(rng.permutation(len(first))), *others], roles={0: "twin", 1: "twin"})


def long_updates(pool: Federation, rng: np.random.Generator) -> Planted:
    """As `twins`, but one of the two multiplies its updates."""
    first, *others = twins(pool, rng).clients
    return Planted([replace(first, cheat=Cheat("scale", STRETCH)), *others], roles={0: "long", 1: "twin"})


def idle(pool: Federation, rng: np.random.Generator) -> Planted:
    """Unequal numbers of rows, and one client that sends zeros."""
    first, *others = _deal(pool, "quantity", SIZE_ALPHA, rng)
    return Planted([replace(first, cheat=Cheat("free-ride", 0.0)), *others], roles={0: "idle"})


def sites(pool: Federation, rng: np.random.Generator) -> Planted:
    """The data's own clients."""
    if len(pool.clients) == 1:
        raise InputError(f"{pool.name} comes with no clients of its own. Choose another way to deal it.")
    return Planted(list(pool.clients.values()))


PLANTINGS: dict[str, Callable[[Federation, np.random.Generator], Planted]] = {
    plant.__name__.replace("_", "-"): plant
    for plant in (
        sizes, classes, noisy_labels, noisy_features, mixed, sole_owner, twins, long_updates, idle, sites
    )
}  # fmt: skip


def _deal(
    pool: Federation, kind: str, alpha: float | None, rng: np.random.Generator, count: int = N_CLIENTS
) -> list[Samples]:
    rows = join_rows(pool.clients.values())
    if rows.targets.ndim > 1:
        raise InputError(f"{pool.name} can be dealt only by its own clients. Use {pool.name}+sites.")
    parts = partition(rows.targets, count, kind, alpha, int(rng.integers(2**32)))
    return [rows.take(part) for part in parts.values()]
