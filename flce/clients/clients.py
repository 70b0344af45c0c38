"""The clients' data as a valuation sees it, wherever it lies and whatever model learns from it.

A kind of clients subclasses `RowClients` if each holds single rows of its own, and `PooledData` if all the
data is in this process. In `flce/core/features.py`, these are `OWN_ROWS` with `SINGLE_ROWS`, and
`POOLED_DATA`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from flce.clients.scheduler import Scheduler
from flce.core.features import SourceKind
from flce.core.game import Profiles
from flce.core.progress import Progress
from flce.data.federation import Deal, Federation, Samples
from flce.data.intake import Intake
from flce.data.schema import Schema
from flce.data.sites.description import Description
from flce.data.split.portions import Portion
from flce.joint.predictor import NotStorable
from flce.settings import Settings
from flce.training.settings import Training

if TYPE_CHECKING:  # These import torch.
    from flce.evaluators.federated import FederatedEvaluator
    from flce.evaluators.fitted.fitter import CoalitionData
    from flce.evaluators.stepwise.evaluator import StepEvaluator
    from flce.models.stepwise.model import StepModel


class Clients(ABC):
    kind: SourceKind
    names: tuple[str, ...]
    schema: Schema
    has_test: bool
    could_rotate: bool
    """Whether flce held the test rows out at random, so that folds apply."""
    can_deal: bool
    """Whether all rows can still be dealt into other folds."""
    explain_by: str | None
    """The column by which the test rows are sliced."""

    @abstractmethod
    def folds(self) -> Sequence[Self]:
        """Return these clients under each fold's hold-out. Without folds there is one."""

    @abstractmethod
    def dealt(self, deal: Deal) -> Self:
        """Return these clients with all their rows dealt into other folds. The encoding stays as it is."""

    def undivided(self) -> Self:
        """Return these clients in one fold, with the rows that flce held out among their training rows.

        So no model may be scored there. The encoding stays as it is, and the user's own test set stays out.
        """
        raise NotStorable("These clients cannot train a model on all their rows.")

    def without(self, names: Sequence[str]) -> Self:
        """Return the other clients. It is asked only of those that are `undivided`."""
        raise NotStorable("These clients cannot train a model without one of them.")

    @property
    def intake(self) -> Intake:
        """How new rows become like those of the first fold."""
        return Intake()

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the data's `name`, `digest` and `task`, and each client's `rows`."""

    @abstractmethod
    def class_counts(self) -> np.ndarray | None:
        """Count each class in the training and test rows together. Return None if rows have no class."""

    @abstractmethod
    def profiles(self) -> Profiles | None: ...

    @property
    def n_numbers(self) -> int:
        """About how many numbers all encoded rows hold."""
        return int(max(1, sum(self.describe()["rows"].values()) * math.prod(self.schema.input_shape)))

    @property
    def has_extreme_targets(self) -> bool:
        """Whether a few far values are known to set the scale of a regression's target."""
        return False

    def summaries(self) -> Mapping[str, Description]:
        """Return what each site told of its table. Only kinds that offer `Need.SITES` have any."""
        return {}

    def tested_by_site(self) -> Self | None:
        """Return these clients with each one's test rows scored apart, if it is known whose those are."""
        return None

    def scheduler(self, settings: Settings, progress: Progress) -> Scheduler:
        return Scheduler(settings.scheduler, progress)


class Part(NamedTuple):
    """A portion of the rows of one holder or, for a shard, of several small ones together."""

    holders: tuple[str, ...]
    portion: Portion = None


class Holder(NamedTuple):
    """Who cuts rows into shards: an owner if its names' rows can be joined, and else each of its names."""

    owner: str
    names: Sequence[str]
    rows_by_fold: Sequence[int]
    """How many of its training rows count."""
    can_share_a_shard: bool


class RowClients(Clients):
    """Each client holds rows of its own."""

    @abstractmethod
    def training_rows(self) -> np.ndarray:
        """Return (folds, clients): how many rows each client trains on."""

    @abstractmethod
    def federated_evaluator(self, training: Training, settings: Settings) -> FederatedEvaluator:
        """Return what trains coalitions in federated rounds, and scores them on the first fold."""

    @abstractmethod
    def step_evaluator(self, model: StepModel, training: Training, settings: Settings) -> StepEvaluator:
        """Return the same for a stepwise model."""

    @abstractmethod
    def portion(self, parts: Mapping[str, Part]) -> Self:
        """Return clients that train on the named parts. The test rows and the encoding stay as they are."""

    def without(self, names: Sequence[str]) -> Self:
        return self.portion({name: Part((name,)) for name in self.names if name not in names})

    @abstractmethod
    def for_shards(
        self, owners: Mapping[str, Sequence[str]], keep_repeats: bool
    ) -> tuple[Self, dict[str, Holder]]:
        """Return the clients from which shards are cut, and the holders that their parts may name."""

    @property
    def fewest_rows(self) -> int:
        """The size of the smallest portion that all clients will train on."""
        return 1


class PooledData(Clients):
    """All the data is in this process, in one `table` that also holds the test rows."""

    def __init__(self, table: Federation, names: tuple[str, ...]) -> None:
        self.table, self.names, self.schema = table, names, table.schema
        self.has_test, self.could_rotate = table.test is not None, table.held_out
        self.can_deal, self.explain_by = table.dealer is not None, table.explain_by

    @abstractmethod
    def on(self, table: Federation) -> Self:
        """Return the same clients on another split of the table."""

    @property
    @abstractmethod
    def data(self) -> Any:
        """What the user loaded, which is what a utility reads."""

    @abstractmethod
    def coalition_data(self, tests: Sequence[Samples]) -> CoalitionData:
        """Return what each client adds to a model that is fitted in one piece, and predicts `tests`."""

    def folds(self) -> list[Self]:
        return [self.on(fold) for fold in self.table.folds]

    def dealt(self, deal: Deal) -> Self:
        assert self.table.dealer is not None
        return self.on(self.table.dealer(deal))

    def undivided(self) -> Self:
        return self.on(self.table.undivided() if self.table.undivided else self.table.folds[0])

    @property
    def intake(self) -> Intake:
        return self.table.intake or Intake()

    def class_counts(self) -> np.ndarray | None:
        table = self.table
        if table.task not in ("binary", "multiclass"):
            return None
        parts = [*table.clients.values(), *([table.test] if table.test else [])]
        return np.sum([np.bincount(rows.targets, minlength=len(table.classes)) for rows in parts], axis=0)
