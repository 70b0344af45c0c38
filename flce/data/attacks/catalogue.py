"""Adverse clients (Chen et al., section 6.3), free riders, and the table of all built-in attacks."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from flce.core import plugins
from flce.core.errors import InputError, choose
from flce.core.user_code import blame
from flce.data.attacks import for_pay
from flce.data.federation import Federation, Samples, join_rows
from flce.data.lazy import LazyRows
from flce.data.limits import check_client_count, check_encoded
from flce.data.split.folds import in_every_fold
from flce.data.split.sampling import generator

Alteration = Callable[[Samples, Federation, float, np.random.Generator], Samples | list[Samples]]
"""From (the attacker's samples, the federation, the ratio, a generator) to what it holds instead.

With a list, the attacker `c0` takes part as `c0`, `c0-2`, `c0-3` and so on.
"""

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
    _check_plain(federation.schema.is_plain, "random-data")
    count = _added(samples, ratio)
    features = rng.standard_normal((count, *federation.input_shape), dtype=np.float32)
    if samples.features.dtype.kind == "i":  # Tokens are drawn from those that it holds.
        features = rng.choice(samples.features.ravel(), features.shape)
    elif not federation.columns:  # Only tables are known to be standardised.
        features = samples.features.mean(axis=0) + samples.features.std(axis=0) * features
    start = 0
    for column in federation.columns:
        block = features[:, start : start + column.width]
        if column.kind == "category":
            block[:] = rng.integers(column.width, size=(count, 1)) == np.arange(column.width)
        elif column.kind != "embedded":
            block[:, 1:] = 0  # An invented number is never missing.
        start += column.width
    if federation.classes:
        targets = rng.integers(len(federation.classes), size=count)
    else:
        targets = rng.normal(samples.targets.mean(), samples.targets.std(), count).astype(np.float32)
    return join_rows([samples, Samples(features, targets)])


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
    _check_plain(samples.targets.ndim == 1, "flip-labels")
    rows = _chosen(samples, ratio, rng)
    targets = samples.targets.copy()
    classes = len(federation.classes)
    targets[rows] = (targets[rows] + 1) % classes if classes else -targets[rows]
    return replace(samples, targets=targets)


@dataclass(frozen=True)
class Attack:
    alter: Alteration
    max_ratio: float | None
    """None if the ratio plays no part."""
    default_ratio: float = DEFAULT_RATIO
    min_ratio: float = 0
    adds_names: bool = False
    """Whether the ratio is the number of names under which the attacker takes part."""


def _under_names(alter: Alteration) -> Attack:
    return Attack(alter, 1000, default_ratio=3, min_ratio=1, adds_names=True)


ATTACKS = {
    "replicate": Attack(replicate, 1000),
    "random-data": Attack(random_data, 1000),
    "shuffle-labels": Attack(shuffle_labels, 1),
    "flip-labels": Attack(flip_labels, 1),
    "free-ride": Attack(for_pay.cheating("free-ride", 0.0), None),
    "free-ride-noise": Attack(for_pay.cheating("free-ride", NOISE), None),
    "split": _under_names(for_pay.split),
    "split-sorted": _under_names(for_pay.split_sorted),
    "split-small": _under_names(for_pay.split_small),
    "clone": _under_names(for_pay.clone),
    "clone-update": _under_names(for_pay.clone_update),
    "add-test-rows": Attack(for_pay.add_test_rows, 1, default_ratio=0.5),
    "overstate-rows": Attack(for_pay.cheating("overstate"), 1000, default_ratio=3, min_ratio=1),
    "scale-update": Attack(for_pay.cheating("scale"), 1000, default_ratio=3),
    "echo-update": Attack(for_pay.cheating("echo"), 1000, default_ratio=2),
    "copy-update": Attack(for_pay.cheating("copy"), 1000, default_ratio=1),
    "swap-model": Attack(for_pay.cheating("swap"), 1, default_ratio=1),
    "lie-scores": Attack(for_pay.cheating("lie"), 1, default_ratio=1),
}


def attack(
    federation: Federation,
    kind: str | Alteration,
    *,
    attackers: int | str | Sequence[str] = 1,
    ratio: float | None = None,
    seed: int = 0,
) -> Federation:
    """Return a federation in which some clients, the first so many or those named, are adverse.

    The other clients and the test set are untouched, so cached utilities without an attacker still hit.
    Without a ratio, the attack uses its default, which is 0.3 for most shares of rows.
    """
    found = find_attack(kind)
    if ratio is None or found.max_ratio is None:
        ratio = found.default_ratio
    if isinstance(kind, str):
        check_ratio(kind, ratio)
    if isinstance(attackers, int | np.integer):
        if not 0 <= attackers <= len(federation.clients):
            raise InputError(f"{attackers} of {len(federation.clients)} clients cannot attack. Choose fewer.")
        attackers = federation.names[:attackers]
    names = [attackers] if isinstance(attackers, str) else attackers
    return in_every_fold(federation, partial(_attack_fold, kind, names, ratio, seed))


def _attack_fold(
    kind: str | Alteration, attackers: Sequence[str], ratio: float, seed: int, federation: Federation
) -> Federation:
    found, held = find_attack(kind), {name: [rows] for name, rows in federation.clients.items()}
    for name in attackers:
        honest = choose("client", name, federation.clients)
        with blame(f"The attack {kind}") if isinstance(kind, str) else nullcontext():
            altered = found.alter(honest, federation, ratio, generator(seed, len(honest), _STREAM))
        parts = altered if isinstance(altered, list) and altered else [altered]
        held[name] = [_checked(part, honest, federation) for part in parts]
    return replace(federation, clients=_named(held))


def names_of(attacker: str, honest: Collection[str], attacked: Collection[str]) -> list[str]:
    """Return the names under which an attacker takes part, given all names before and after the attack."""
    added = [name for name in attacked if name not in honest and name.rpartition("-")[0] == attacker]
    return [attacker, *added]


def _named(held: dict[str, list[Samples]]) -> dict[str, Samples]:
    clients = {}
    for owner, (first, *others) in held.items():
        clients[owner] = first
        for number, rows in enumerate(others, start=2):
            if (name := f"{owner}-{number}") in held:
                raise InputError(f"The attacker needs the name {name}, which a client has. Rename that one.")
            clients[name] = rows
    check_client_count(len(clients))
    return clients


def find_attack(choice: str | Alteration) -> Attack:
    """Return a built-in attack, or a user's own, which may take any ratio."""
    if isinstance(choice, str) and choice in ATTACKS:
        return ATTACKS[choice]
    return Attack(plugins.find("attack", choice, ATTACKS), math.inf)


def check_ratio(name: str, ratio: float) -> None:
    found = find_attack(name)
    least, most = found.min_ratio, found.max_ratio
    if most is not None and not least <= ratio <= most:
        raise InputError(f"The ratio of {name} must lie between {least} and {most}, not {ratio}.")
    if found.adds_names and ratio % 1:
        raise InputError(f"The ratio of {name} counts names, so it must be a whole number, not {ratio}.")


def _checked(altered: object, honest: Samples, federation: Federation) -> Samples:
    """Hold users' own attacks to what the engines assume: they index by class without checking."""
    if not isinstance(altered, Samples) or not len(altered):
        raise InputError("An attack must return Samples with at least one row.")
    features, is_lazy = altered.features, isinstance(altered.features, LazyRows)
    if not is_lazy:
        features = np.ascontiguousarray(features, np.asarray(honest.features[:1]).dtype)
    targets = np.ascontiguousarray(altered.targets, honest.targets.dtype)
    has_shape = is_lazy or features.shape[1:] == federation.input_shape
    if len(features) != len(targets) or not has_shape or targets.shape[1:] != honest.targets.shape[1:]:
        raise InputError(f"An attack must keep rows of shape {federation.input_shape}, with one target each.")
    if federation.classes and not np.isin(altered.targets, range(len(federation.classes))).all():
        raise InputError(f"An attack must keep class numbers from 0 to {len(federation.classes) - 1}.")
    same_rows = altered.groups is not None and len(altered.groups) == len(altered)
    altered = replace(
        altered, features=features, targets=targets, groups=altered.groups if same_rows else None
    )
    return altered if _has_same_origins(altered, honest) else replace(altered, origins=None)


def _has_same_origins(altered: Samples, honest: Samples) -> bool:
    """Tell whether the altered rows still have the features of the user's rows that they point to."""
    if altered.origins is None or honest.origins is None or len(altered.origins) != len(altered):
        return False
    order = np.argsort(honest.origins)
    places = order[np.searchsorted(honest.origins, altered.origins, sorter=order).clip(max=len(order) - 1)]
    return np.array_equal(honest.features[places], altered.features)


def _check_plain(is_plain: bool, name: str) -> None:
    if not is_plain:
        raise InputError(
            f"The attack {name} needs one array of features, and one target a row. "
            "Use shuffle-labels or replicate."
        )


def _added(samples: Samples, ratio: float) -> int:
    count = round(ratio * len(samples))
    width = 1 if isinstance(samples.features, LazyRows) else samples.features[0].size
    check_encoded(len(samples) + count, width)
    return count


def _chosen(samples: Samples, ratio: float, rng: np.random.Generator) -> np.ndarray:
    """A larger ratio alters the same rows and more, so that curves over the ratio are smooth."""
    return rng.permutation(len(samples))[: round(ratio * len(samples))]
