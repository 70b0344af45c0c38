"""Clients whose rows are all in this process. Their training may still be sent to a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from flce.clients.clients import Holder, Part, PooledData, RowClients
from flce.clients.scheduler import Scheduler, SideBySide
from flce.core.features import require
from flce.core.game import Profiles
from flce.core.lockstep import Lockstep
from flce.core.progress import Progress
from flce.core.tasks import METRICS
from flce.data.columns.outliers import has_extreme_targets
from flce.data.federation import Federation, Samples, join_rows
from flce.data.profiles import profiles
from flce.data.split.folds import as_folds, in_every_fold
from flce.data.split.portions import take_portion
from flce.data.split.repeated_rows import without_repeats
from flce.evaluators.cluster.concurrency import cluster_at
from flce.evaluators.federated import FederatedEvaluator, by_digest, pooled_evaluator
from flce.evaluators.fitted.fitter import StackedRows
from flce.evaluators.scores import Scores
from flce.evaluators.stepwise.evaluator import StepEvaluator
from flce.evaluators.stepwise.group import PooledSteps
from flce.evaluators.together import Wanted, train_together
from flce.models.stepwise.model import StepModel
from flce.scoring.own_metric import make_metric
from flce.scoring.sums.row_sets import assign_blocks
from flce.scoring.test_sets.pooled import make_test_set
from flce.settings import Settings
from flce.training.execution import Execution
from flce.training.settings import Training

GAMES_AT_ONCE = 25
"""How many seeds and folds train together. More are no faster."""


class _TrainingTogether(SideBySide):
    def train(self, scores: Scores, keys: list[bytes], coalitions: np.ndarray) -> None:
        self._lockstep.ask(Wanted(scores, keys, coalitions))


class PooledClients(PooledData, RowClients):
    kind = "pooled"

    def __init__(self, federation: Federation) -> None:
        super().__init__(federation, federation.names)

    def on(self, table: Federation) -> Self:
        return type(self)(table)

    @property
    def data(self) -> Federation:
        return self.table

    def describe(self) -> dict[str, Any]:
        table = self.table
        return {"name": table.name, "digest": table.digest, "task": table.task, "rows": table.all_rows}

    def profiles(self) -> Profiles:
        return profiles(self.table)

    @property
    def has_extreme_targets(self) -> bool:
        return has_extreme_targets(self.table)

    def training_rows(self) -> np.ndarray:
        return np.array([fold.sizes for fold in self.table.folds])

    def scheduler(self, settings: Settings, progress: Progress) -> Scheduler:
        """Only the built-in MLP's clients can train at once, so other models would gain nothing."""
        n_folds, is_mlp = len(self.table.folds), settings.model == "mlp" and self.schema.is_plain
        if settings.scheduler or not is_mlp or n_folds * settings.repeats == 1:
            return super().scheduler(settings, progress)
        lockstep = Lockstep(partial(train_together, progress=progress))
        return _TrainingTogether(lockstep, progress, GAMES_AT_ONCE // n_folds, n_folds * self.n_numbers)

    def federated_evaluator(self, training: Training, settings: Settings) -> FederatedEvaluator:
        execution = Execution.part_of(settings)
        if execution.scheduler is None:
            return pooled_evaluator(self.table, training, execution)
        cluster = cluster_at(execution.scheduler)
        from flce.evaluators.cluster.evaluator import ClusterEvaluator  # Dask is an extra.

        return ClusterEvaluator(self.table, training, execution, cluster)

    def step_evaluator(self, model: StepModel, training: Training, settings: Settings) -> StepEvaluator:
        if not all(rows.is_honest for rows in self.table.clients.values()):
            require("stepwise", "update attacks")
        test_set = make_test_set(self.table, extra := make_metric(training.metric, self.schema))
        assert test_set is not None, "A utility that needs a test set is refused without one."
        group = PooledSteps(model, by_digest(self.table), test_set.held_by_sites, extra)
        return StepEvaluator(group, test_set, training)

    def coalition_data(self, tests: Sequence[Samples]) -> StackedRows:
        members = {name: _in_memory(rows) for name, rows in self.table.clients.items()}
        return StackedRows(members, [_in_memory(rows) for rows in tests])

    def portion(self, parts: Mapping[str, Part]) -> Self:
        def cut(fold: Federation) -> Federation:
            rows_of = cache(lambda holders: _joined([fold.clients[holder] for holder in holders]))
            clients = {name: take_portion(rows_of(p.holders), p.portion) for name, p in parts.items()}
            return replace(fold, clients=clients)

        return self.on(in_every_fold(self.table, cut))

    def tested_by_site(self) -> Self | None:
        def with_blocks(rows: Samples) -> Samples:
            blocks = assign_blocks(len(rows), rows.groups) if rows.blocks is None else rows.blocks
            return replace(rows, slices=None, blocks=blocks)

        def by_site(fold: Federation) -> Federation:
            tests = {name: with_blocks(rows) for name, rows in fold.held_from.items()}
            return replace(fold, client_tests=tests, weighting="site")

        can_score = self.schema.task in (*METRICS, "survival") and not self.schema.is_lazy
        is_known = all(fold.held_from for fold in self.table.folds)
        return self.on(as_folds(map(by_site, self.table.folds))) if can_score and is_known else None

    def for_shards(
        self, owners: Mapping[str, Sequence[str]], keep_repeats: bool
    ) -> tuple[Self, dict[str, Holder]]:
        """Join each owner's names. A row counts once, whoever holds its copies, and never if it is tested."""
        given = [
            replace(fold, clients={o: _joined([fold.clients[n] for n in sorted(owners[o])]) for o in owners})
            for fold in self.table.folds
        ]
        counted = given if keep_repeats else [without_repeats(fold) for fold in given]
        holders = {
            # A simulated cheat would lose its behaviour among other clients' rows.
            owner: Holder(
                owner, owners[owner], [len(fold.clients[owner]) for fold in counted], rows.is_honest
            )
            for owner, rows in given[0].clients.items()
        }
        # In one of the folds, all of an owner's rows may count for others. Its shards still need some.
        folds = [
            replace(own, clients={owner: rows or whole.clients[owner] for owner, rows in own.clients.items()})
            for own, whole in zip(counted, given, strict=True)
        ]
        return self.on(as_folds(folds)), holders


def _joined(parts: Sequence[Samples]) -> Samples:
    return parts[0] if len(parts) == 1 else replace(join_rows(parts), cheat=parts[0].cheat)


def _in_memory(rows: Samples) -> Samples:
    """Read rows that are stored sparsely or on disk."""
    is_array = isinstance(rows.features, np.ndarray)
    return rows if is_array else replace(rows, features=np.asarray(rows.features))
