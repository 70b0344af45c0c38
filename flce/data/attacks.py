"""Adverse clients (Chen et al., section 6.3), and free riders."""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from flce.core import plugins
from flce.core.errors import InputError, choose
from flce.core.user_code import blame
from flce.data.federation import Federation, Samples
from flce.data.limits import check_encoded
from flce.data.splits import generator

Alteration = Callable[[Samples, Federation, float, np.random.Generator], Samples]
"""From (the attacker's samples, the federation, the ratio, a generator) to what it holds instead."""

_STREAM = 0xA77AC
DEFAULT_RATIO = 0.3
NOISE = 0.01
"""The deviation of a noisy free rider's updates: the order of a round of honest Adam steps."""


def replicate(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> Samples:
    """Add copies of ratio · n rows; no row is copied again before every row has been."""
    copies = np.resize(rng.permutation(len(samples)), _added(samples, ratio))
    return samples.take(np.concatenate([np.arange(len(samples)), copies]))


def random_data(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> Samples:
    """Add ratio · n invented rows: Gaussian numbers, uniform categories, and targets unrelated to them."""
    count = _added(samples, ratio)
    features = rng.standard_normal((count, *federation.input_shape), dtype=np.float32)
    if not federation.columns:  # Only tables are known to be standardised.
        features = samples.features.mean(axis=0) + samples.features.std(axis=0) * features
    start = 0
    for column in federation.columns:
        block = features[:, start : start + column.width]
        if column.kind == "category":
            block[:] = rng.integers(column.width, size=(count, 1)) == np.arange(column.width)
        else:
            block[:, 1:] = 0  # An invented number is never missing.
        start += column.width
    if federation.classes:
        targets = rng.integers(len(federation.classes), size=count)
    else:
        targets = rng.normal(samples.targets.mean(), samples.targets.std(), count).astype(np.float32)
    return Samples(np.concatenate([samples.features, features]), np.concatenate([samples.targets, targets]))


def shuffle_labels(
    samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator
) -> Samples:
    """Permute the targets of ratio · n rows among themselves: the paper's low-quality data."""
    rows = _chosen(samples, ratio, rng)
    targets = samples.targets.copy()
    targets[rows] = targets[rng.permutation(rows)]
    return replace(samples, targets=targets)


def flip_labels(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> Samples:
    """Give ratio · n rows the next class, or in regression their mirror image about the pooled mean."""
    rows = _chosen(samples, ratio, rng)
    targets = samples.targets.copy()
    classes = len(federation.classes)
    targets[rows] = (targets[rows] + 1) % classes if classes else -targets[rows]
    return replace(samples, targets=targets)


def free_ride(samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator) -> Samples:
    """Claim the rows, and send the global model back untrained."""
    return replace(samples, free_ride=0.0)


def free_ride_noise(
    samples: Samples, federation: Federation, ratio: float, rng: np.random.Generator
) -> Samples:
    """Claim the rows, and send Gaussian noise as the update."""
    return replace(samples, free_ride=NOISE)


@dataclass(frozen=True)
class Attack:
    alter: Alteration
    max_ratio: float | None
    """None if the ratio plays no part."""


ATTACKS = {
    "replicate": Attack(replicate, 1000),
    "random-data": Attack(random_data, 1000),
    "shuffle-labels": Attack(shuffle_labels, 1),
    "flip-labels": Attack(flip_labels, 1),
    "free-ride": Attack(free_ride, None),
    "free-ride-noise": Attack(free_ride_noise, None),
}


def attack(
    federation: Federation,
    kind: str | Alteration,
    *,
    attackers: int | str | Sequence[str] = 1,
    ratio: float = DEFAULT_RATIO,
    seed: int = 0,
) -> Federation:
    """Return a federation in which some clients, the first so many or those named, are adverse.

    The other clients and the test set are untouched, so cached utilities without an attacker still hit.
    """
    if isinstance(kind, str):
        check_ratio(kind, ratio)
    alter = find_attack(kind).alter
    if isinstance(attackers, int | np.integer):
        if not 0 <= attackers <= len(federation.clients):
            raise InputError(f"{attackers} of {len(federation.clients)} clients cannot attack. Choose fewer.")
        attackers = federation.names[:attackers]
    clients = dict(federation.clients)
    for name in [attackers] if isinstance(attackers, str) else attackers:
        honest = choose("client", name, federation.clients)
        with blame(f"The attack {kind}") if isinstance(kind, str) else nullcontext():
            altered = alter(honest, federation, ratio, generator(seed, len(honest), _STREAM))
        clients[name] = _checked(altered, honest, federation)
    return replace(federation, clients=clients)


def find_attack(choice: str | Alteration) -> Attack:
    """Return a built-in attack, or a user's own, which may take any ratio."""
    if isinstance(choice, str) and choice in ATTACKS:
        return ATTACKS[choice]
    return Attack(plugins.find("attack", choice, ATTACKS), math.inf)


def check_ratio(name: str, ratio: float) -> None:
    most = find_attack(name).max_ratio
    if most is not None and not 0 <= ratio <= most:
        raise InputError(f"The ratio of {name} must lie between 0 and {most}, not {ratio}.")


def _checked(altered: Samples, honest: Samples, federation: Federation) -> Samples:
    """Hold users' own attacks to what the engines assume: they index by class without checking."""
    if not isinstance(altered, Samples) or not len(altered):
        raise InputError("An attack must return Samples with at least one row.")
    features = np.ascontiguousarray(altered.features, np.float32)
    targets = np.ascontiguousarray(altered.targets, honest.targets.dtype)
    if features.shape != (len(altered), *federation.input_shape) or targets.ndim != 1:
        raise InputError(f"An attack must keep rows of shape {federation.input_shape}, with one target each.")
    if federation.classes and not np.isin(altered.targets, range(len(federation.classes))).all():
        raise InputError(f"An attack must keep class numbers from 0 to {len(federation.classes) - 1}.")
    return Samples(features, targets, altered.free_ride)


def _added(samples: Samples, ratio: float) -> int:
    count = round(ratio * len(samples))
    check_encoded(len(samples) + count, samples.features[0].size)
    return count


def _chosen(samples: Samples, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """A larger ratio alters the same rows and more, so that curves over the ratio are smooth."""
    return rng.permutation(len(samples))[: round(ratio * len(samples))]
