"""Simulated attacks at a live site, to rehearse what cheating would earn and whether it would be flagged."""

import hashlib
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flce.core.errors import InputError, Refusal
from flce.data.attacks.catalogue import ATTACKS, attack, check_ratio
from flce.data.encoding import Encoding
from flce.data.federation import Federation, Samples
from flce.federated.pooled_group import PooledGroup
from flce.scoring.sites.divided_rows import DividedRows
from flce.scoring.sites.report import Report, ReportForm
from flce.training.job import Job

NEEDS_OTHERS = ("add-test-rows", "copy-update")
"""These read the server's test rows or another client's update, which no site is sent."""


class _SeenModels:
    """The models that a site has trained, on all of its rows or on any portion."""

    def __init__(self) -> None:
        self._keys: set[bytes] = set()
        self._round, self._latest = 0, list[Tensor]()
        """The latest training's highest round, and that round's stacks, from which final models come."""

    def add(self, stack: Tensor, round_number: int) -> None:
        self._keys.update(map(_key, stack))
        if round_number > self._round or (round_number == 1 and self._round > 1):
            self._round, self._latest = round_number, []
        if round_number == self._round:
            self._latest.append(stack.clone())

    def recognise(self, stack: Tensor) -> np.ndarray:
        """A model is its own if it has trained it, or if it is the nearest to one of the last round."""
        is_own = np.array([_key(model) in self._keys for model in stack])
        alike = [models for models in self._latest if models.shape[1] == stack.shape[1]]
        if alike and not is_own.all():
            latest, unknown = torch.cat(alike), np.flatnonzero(~is_own)
            distances, nearest = torch.cdist(latest, stack[unknown]).min(dim=1)
            is_own[unknown[nearest[distances < latest.norm(dim=1) / 2].cpu().numpy()]] = True
        return is_own


@dataclass(frozen=True)
class SiteAttack:
    """A built-in attack or a plug-in, by name. Only whoever starts the site can set one."""

    kind: str
    ratio: float | None = None
    _seen: _SeenModels = field(default_factory=_SeenModels, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.kind in NEEDS_OTHERS or (self.kind in ATTACKS and ATTACKS[self.kind].adds_names):
            raise InputError(
                f"The attack {self.kind} needs more than one site's own rows and name. Leave out --live, "
                "or write the files that such an attacker would hold."
            )
        if self.ratio is not None:
            check_ratio(self.kind, self.ratio)

    def alter(
        self, rows: Samples, test: Samples | None, encoding: Encoding, seed: int
    ) -> tuple[Samples, Samples | None]:
        """Return the attacker's training rows, as the same attack on pooled rows would, and its test rows."""
        task = encoding.model_task, encoding.model_classes, encoding.target_scale
        alone = Federation({"site": rows}, None, *task, name="site", columns=encoding.columns)
        altered, *other_names = attack(alone, self.kind, ratio=self.ratio, seed=seed).clients.values()
        if other_names:
            raise InputError(f"The attack {self.kind} adds names, and a site has one. Leave out --live.")
        if altered.cheat and altered.cheat.kind == "lie":
            if test is None:
                raise Refusal("It holds no test rows, and so has no scores to lie about. Leave out --test.")
            # Lies change the scores of all coalitions, and the cache tells those apart by the test rows.
            test = replace(test, cheat=altered.cheat)
        return altered, test

    def client_type(self, rows: Samples) -> Callable[..., PooledGroup]:
        """Return an honest client's, unless the rows are marked with a cheat that needs a whole stack."""
        kind = rows.cheat and rows.cheat.kind
        if kind == "lie":
            return partial(_Liar, seen=self._seen)
        return _Thief if kind == "swap" else PooledGroup


class _Thief(PooledGroup):
    """Moves the result of each training towards that of the stack's most central model.

    That is a large coalition's, so the thief's small coalitions score as if they held the others' data.
    """

    def updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        updates, n_trainable = super().updates(params, members, number), self.job.n_trainable
        trained = (params + updates[:, 0])[:, :n_trainable]
        stolen = trained[(trained - trained.median(dim=0).values).norm(dim=1).argmin()]
        updates[:, 0, :n_trainable] += self._cheaters.cheats[0].strength * (stolen - trained)
        return updates


class _Liar(PooledGroup):
    """Scores the models that it did not help to train on spoiled rows, so that its counts still add up."""

    def __init__(
        self,
        job: Job,
        clients: Mapping[str, Samples],
        engine: str,
        tests: Mapping[str, DividedRows],
        seen: _SeenModels,
    ) -> None:
        super().__init__(job, clients, engine, tests)
        spoiled = {name: copy(test) for name, test in tests.items()}
        for test in spoiled.values():
            test.rows = _mirrored(test.rows, self._cheaters.cheats[0].strength)
        self._spoiled, self._seen = PooledGroup(job, clients, engine, spoiled), seen

    def updates(self, params: Tensor, members: np.ndarray, number: int) -> Tensor:
        self._seen.add(params, number)
        return super().updates(params, members, number)

    def reports(self, params: Tensor, form: ReportForm) -> dict[str, Report]:
        reports, is_foreign = super().reports(params, form), ~self._seen.recognise(params)
        for name, spoiled in self._spoiled.reports(params, form).items():
            for part, array in spoiled.items():
                reports[name][part][is_foreign] = array[is_foreign]
        return reports


def _mirrored(rows: Samples, share: float) -> Samples:
    """Negate the features of a share of the rows, on which a good model then does badly."""
    chosen = np.random.default_rng(0).permutation(len(rows))[: int(np.ceil(share * len(rows)))]
    features = rows.features.copy()
    features[chosen] *= -1
    return replace(rows, features=features)


def _key(model: Tensor) -> bytes:
    return hashlib.sha256(model.cpu().numpy().tobytes()).digest()
