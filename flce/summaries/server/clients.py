"""Summaries as clients to value. A fold tests one block of each site, and a seed chooses which."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import permutations
from typing import Any, Self

import numpy as np

from flce.clients.clients import Clients
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.game import Profiles
from flce.data.federation import UNNAMED, Deal
from flce.data.intake import Intake
from flce.data.schema import EXAMPLE_ROWS
from flce.data.sites.description import Description
from flce.joint.predictor import NotStorable
from flce.summaries.file.summary import BLOCKS
from flce.summaries.server.sums import JointSums

MODEL = "linear"
_ORDERS = np.array(list(permutations(range(BLOCKS))))


class SummaryClients(Clients):
    """What `flce.load_summaries` returns."""

    kind = "summaries"
    has_test = could_rotate = can_deal = True
    explain_by = None
    scores_sites_apart = False
    """Whether the blocks pull the mean of the sites' own scores, and not the score on all rows."""

    def __init__(self, joint: JointSums, tested: np.ndarray | None = None) -> None:
        """`tested` (folds, sites) holds the blocks that are tested, for the sites in the order of `joint`."""
        self.joint, self.names, encoding = joint, tuple(joint.descriptions), joint.encoding
        self.tested = np.arange(BLOCKS)[:, None].repeat(len(self.names), axis=1) if tested is None else tested
        example = np.zeros((EXAMPLE_ROWS, joint.sums.shape[-1] - 1 - joint.n_outputs), np.float32)
        defaults = {"model": MODEL, "utility": "r2" if encoding.task == "regression" else "brier"}
        self.schema = replace(encoding.model_schema, example=example, defaults=defaults)

    def __repr__(self) -> str:
        return f"<Summaries of {len(self.names):,} sites: {self.schema.task}>"

    def folds(self) -> Sequence[Self]:
        return self._folds

    @cached_property
    def _folds(self) -> list[Self]:
        return [self._testing(blocks[None]) for blocks in self.tested]

    def dealt(self, deal: Deal) -> Self:
        """A site's order of blocks depends on the seed and its own file, so that others may join or leave."""
        if deal.folds != BLOCKS:
            raise InputError(f"Summaries have {BLOCKS} blocks, and so {BLOCKS} folds. Ask for no others.")
        places = np.array([int(summary.digest[:3], 16) for summary in self.joint.summaries.values()])
        chosen = np.random.default_rng([deal.seed, 7]).integers(len(_ORDERS), size=16**3)[places]
        return self._testing(_ORDERS[chosen].T)

    def tested_by_site(self) -> Self | None:
        """With noise, a site's own rows say too little about it."""
        other = self._testing(self.tested)
        other.scores_sites_apart = True
        return None if self.joint.epsilons else other

    def undivided(self) -> Self:
        if not self.joint.are_encoded_rows:
            raise NotStorable("A linear model of random features or shortened vectors has no stored form.")
        return self

    def without(self, names: Sequence[str]) -> Self:
        other = self._testing(self.tested)
        other.names = tuple(name for name in self.names if name not in names)
        return other

    @property
    def intake(self) -> Intake:
        return Intake(encoding=self.joint.encoding)

    def _testing(self, blocks: np.ndarray) -> Self:
        other = type(self)(self.joint, blocks)
        other.scores_sites_apart = self.scores_sites_apart
        return other

    def describe(self) -> dict[str, Any]:
        rows = {name: own.n_rows for name, own in self.joint.descriptions.items()}
        named = digest(self.joint.digest, self.joint.names)
        facts = {"name": UNNAMED, "digest": named, "task": self.schema.task, "rows": rows}
        return facts | ({"epsilon": self.joint.epsilons} if self.joint.epsilons else {})

    def class_counts(self) -> np.ndarray | None:
        return self.count_classes(self.joint.sums[:, :, 0].sum(axis=(0, 1))) if self.schema.classes else None

    def count_classes(self, totals: np.ndarray) -> np.ndarray:
        """Return (..., classes), from the sums (..., terms) of the terms themselves."""
        counts = totals[..., -self.joint.n_outputs :]
        if self.schema.task == "binary":
            counts = np.concatenate([totals[..., :1] - counts, counts], axis=-1)
        return np.rint(counts).clip(min=bool(self.joint.epsilons)).astype(int)

    def profiles(self) -> Profiles:
        """Sums do not show a target's quartiles. Its mean stands in for them."""
        place = {name: number for number, name in enumerate(self.joint.names)}
        totals = self.joint.sums[:, :, 0].sum(axis=1)[[place[name] for name in self.names]]
        means = totals / totals[:, :1]
        if self.schema.classes:
            labels = self.count_classes(totals).astype(float)
        else:
            labels = np.exp(np.outer(means[:, -1].clip(-9, 9), [-1, 1]))
        features = means[:, 1 : -self.joint.n_outputs]
        return Profiles(np.rint(totals[:, 0]), labels / labels.sum(axis=1, keepdims=True), features)

    def summaries(self) -> Mapping[str, Description]:
        return self.joint.descriptions
