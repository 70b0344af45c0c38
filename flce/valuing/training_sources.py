"""Sources whose coalitions flce trains by federated learning."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from flce.core.digests import digest
from flce.core.game import Game, Profiles
from flce.core.progress import Progress
from flce.core.shard_ownership import ShardOwnership
from flce.data.columns.outliers import has_extreme_targets
from flce.data.federation import Federation
from flce.data.profiles import profiles
from flce.data.schema import Schema
from flce.data.split.halves import with_half_rows
from flce.data.split.shards import shard_federation
from flce.evaluators.cluster.concurrency import cluster_at, spread
from flce.evaluators.federated import FederatedEvaluator, pooled_evaluator
from flce.models.frozen import has_large_backbone
from flce.rounds.trained import TrainedHistory
from flce.sources.settings import Settings
from flce.sources.source import Source
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.evaluated import EvaluatedSource, class_counts

T = TypeVar("T")


class TrainingSource(EvaluatedSource):
    """What pooled and live federations share. A subclass says where the rows are."""

    trains = True
    federation: Any
    evaluator: FederatedEvaluator

    def __init__(
        self, clients: tuple[str, ...], settings: Settings, progress: Progress, has_test: bool
    ) -> None:
        self._history: TrainedHistory | None = None
        super().__init__(clients, settings, progress, has_test)
        if self.utility.reads == "federation":
            self.applies = Source.applies | {"utility", "utility_options"}
            if settings.model_fields_set & {"model", "strategy", "strategy_options", "engine"}:
                _ = (
                    self.evaluator.client_group.engine_name
                )  # Nothing is trained, but a mistyped name is an error.
        else:
            unused = set() if self.is_scored else {"empty", "checkpoint"}
            self.applies = Settings.model_fields.keys() - unused - self.evaluator.job.ignored_settings
            self.engine = self.evaluator.client_group.engine_name

    @property
    def schema(self) -> Schema:
        return cast(Schema, self.federation.schema)

    @abstractmethod
    def _rows(self) -> Federation:
        """Return the clients' rows, for a utility that reads them."""

    def game(self) -> Game:
        if self.utility.reads != "test":
            return self._build(self._rows() if self.utility.reads == "federation" else self.history())
        return super().game()

    def history(self) -> TrainedHistory:
        if self._history is None:
            evaluator, clients = self.evaluator, tuple(sorted(self.clients))
            self._history = TrainedHistory(evaluator.coordinator, evaluator.test_set, clients, self._progress)
            self._history.digest = digest(self.describe()["digest"], evaluator.fingerprint)
        return self._history

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return self.evaluator.client_group.together(tasks) if self.engine else super().together(tasks)

    @property
    def trained_by_history(self) -> int:
        return self._history.trained if self._history else 0

    @property
    def loading_seconds(self) -> float:
        return self.evaluator.client_group.loading_seconds if self.engine else 0.0


class PooledData(TrainingSource):
    """Every client's rows are in this process. Training may still be sent to a cluster."""

    federation: Federation

    def __init__(self, federation: Federation, settings: Settings, progress: Progress) -> None:
        self.federation, has_test = federation, federation.test is not None
        self.explain_by, self.could_rotate = federation.explain_by, federation.held_out
        super().__init__(federation.names, settings.with_defaults(federation.defaults), progress, has_test)

    def describe(self) -> dict[str, Any]:
        federation = self.federation
        rows = dict(zip(federation.names, federation.sizes.tolist(), strict=True))
        return {"name": federation.name, "digest": federation.digest, "task": federation.task, "rows": rows}

    def other_folds(self) -> Sequence[Federation]:
        return self.federation.other_folds

    def with_half_rows(self, client: str) -> Federation:
        return with_half_rows(self.federation, client, self.settings.seed)

    def in_shards(
        self, owners: Mapping[str, Sequence[str]], shard_rows: int | None, keep_repeats: bool
    ) -> tuple[Federation, ShardOwnership]:
        return shard_federation(self.federation, owners, shard_rows, self.settings.seed, keep_repeats)

    def profiles(self) -> Profiles:
        return profiles(self.federation)

    @property
    def has_extreme_targets(self) -> bool:
        return has_extreme_targets(self.federation)

    def each_repeat(self, function: Callable[[int], T], count: int) -> list[T]:
        results = dict(spread(function, range(count), self.settings.scheduler))
        return [results[repeat] for repeat in range(count)]

    def unload(self) -> bool:
        if "evaluator" not in vars(self) or not has_large_backbone(self.evaluator.job.model):
            return False
        for cached in ("evaluator", "_scores", "_folds"):
            vars(self).pop(cached, None)
        self._history = None
        return True

    def _make_evaluator(self, training: Training, execution: Execution) -> FederatedEvaluator:
        return evaluator_for(self.federation, training, execution)

    def _rows(self) -> Federation:
        return self.federation

    def _class_counts(self) -> np.ndarray | None:
        return class_counts(self.federation)


def evaluator_for(federation: Federation, training: Training, execution: Execution) -> FederatedEvaluator:
    """Return an evaluator of pooled rows, on this machine or on the cluster that `execution` names."""
    if execution.scheduler is None:
        return pooled_evaluator(federation, training, execution)
    cluster = cluster_at(execution.scheduler)
    from flce.evaluators.cluster.evaluator import ClusterEvaluator  # Dask is an extra.

    return ClusterEvaluator(federation, training, execution, cluster)
