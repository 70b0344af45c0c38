"""Sources whose coalitions flce trains."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from flce.cluster.concurrency import cluster_at, spread
from flce.core.digests import digest
from flce.core.errors import InputError
from flce.core.game import Game, Profiles
from flce.core.paths import cache_dir
from flce.core.progress import Progress
from flce.data.federation import Federation
from flce.data.outliers import has_extreme_targets
from flce.data.profiles import profiles
from flce.evaluators.cache import Cache
from flce.evaluators.federated import FederatedEvaluator, pooled_evaluator
from flce.evaluators.scores import Scores
from flce.federated.history import TrainedHistory
from flce.games.retraining import RetrainingGame
from flce.games.utility import choose_utility, needs_test
from flce.training.execution import Execution
from flce.training.settings import Training
from flce.valuing.settings import Settings
from flce.valuing.sources import Source

T = TypeVar("T")


class TrainingSource(Source):
    """What pooled and live federations share. A subclass says where the rows are."""

    trains = True

    def __init__(
        self, clients: tuple[str, ...], settings: Settings, progress: Progress, has_test: bool
    ) -> None:
        self.clients, self.settings, self._progress = clients, settings, progress
        self._history: TrainedHistory | None = None
        scored = needs_test(settings) and has_test
        if scored:
            job = self.evaluator.job
            self.utility = choose_utility(
                settings, job.metrics, job.own_metric.name if job.own_metric else None
            )
            _check_test_targets(self.evaluator)
        else:
            self.utility = choose_utility(settings, ())
        if self.utility.reads == "federation":
            self.applies = Source.applies | {"utility", "utility_options"}
            if settings.model_fields_set & {"model", "strategy", "strategy_options", "engine"}:
                _ = self.evaluator.cohort.engine_name  # Nothing is trained, but a mistyped name is an error.
        else:
            unused = set() if scored else {"empty", "checkpoint"}
            self.applies = Settings.model_fields.keys() - unused - self.evaluator.job.ignored_settings
            self.engine = self.evaluator.cohort.engine_name

    @abstractmethod
    def _make_evaluator(self, training: Training, execution: Execution) -> FederatedEvaluator: ...

    @abstractmethod
    def _rows(self) -> Federation:
        """Return the clients' rows, for a utility that reads them."""

    @cached_property
    def evaluator(self) -> FederatedEvaluator:
        return self._make_evaluator(Training.part_of(self.settings), Execution.part_of(self.settings))

    @cached_property
    def _scores(self) -> Scores:
        return Scores(self.evaluator, Cache(cache_dir()) if self.settings.cache else None)

    def game(self) -> Game:
        if self.utility.reads != "test":
            return self._build(self._rows() if self.utility.reads == "federation" else self.history())
        return RetrainingGame(
            self.clients, self._scores, self.utility.name, self.settings.empty, self._progress
        )

    def history(self) -> TrainedHistory:
        if self._history is None:
            evaluator, clients = self.evaluator, tuple(sorted(self.clients))
            self._history = TrainedHistory(evaluator.coordinator, evaluator.judge, clients, self._progress)
            self._history.digest = digest(self.describe()["digest"], evaluator.fingerprint)
        return self._history

    def learning_curve(self) -> dict[str, list[float]]:
        """Return the grand coalition's scores by metric. That takes one more training, unless cached."""
        if self.utility.reads != "test":
            return {}
        curve = self._scores.learning_curve(self._progress)
        return dict(zip(self.evaluator.metrics, curve.T.tolist(), strict=True))

    def constant_score(self) -> float:
        return float(self.evaluator.constant_scores()[0, self.evaluator.metrics.index(self.utility.name)])

    def together(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        return self.evaluator.cohort.together(tasks) if self.engine else super().together(tasks)

    @property
    def trained_by_history(self) -> int:
        return self._history.trained if self._history else 0

    @property
    def loading_seconds(self) -> float:
        return self.evaluator.cohort.loading_seconds if self.engine else 0.0


class PooledData(TrainingSource):
    """Every client's rows are in this process. Training may still be sent to a cluster."""

    def __init__(self, federation: Federation, settings: Settings, progress: Progress) -> None:
        self.federation, has_test = federation, federation.test is not None
        super().__init__(federation.names, settings.with_defaults(federation.defaults), progress, has_test)

    def describe(self) -> dict[str, Any]:
        federation = self.federation
        rows = dict(zip(federation.names, federation.sizes.tolist(), strict=True))
        return {"name": federation.name, "digest": federation.digest, "task": federation.task, "rows": rows}

    def profiles(self) -> Profiles:
        return profiles(self.federation)

    @property
    def has_extreme_targets(self) -> bool:
        return has_extreme_targets(self.federation)

    def each_repeat(self, function: Callable[[int], T], count: int) -> list[T]:
        results = dict(spread(function, range(count), self.settings.scheduler))
        return [results[repeat] for repeat in range(count)]

    def _make_evaluator(self, training: Training, execution: Execution) -> FederatedEvaluator:
        return evaluator_for(self.federation, training, execution)

    def _rows(self) -> Federation:
        return self.federation


def _check_test_targets(evaluator: FederatedEvaluator) -> None:
    assert evaluator.judge is not None
    if not (targets := evaluator.judge.targets).varies(evaluator.job.schema):
        raise InputError(
            f"The target has a single value in all {targets.n_rows} test rows, which cannot tell good "
            "models from bad. Give a larger test set with --test."
        )


def evaluator_for(federation: Federation, training: Training, execution: Execution) -> FederatedEvaluator:
    """Return an evaluator of pooled rows, on this machine or on the cluster that `execution` names."""
    if execution.scheduler is None:
        return pooled_evaluator(federation, training, execution)
    cluster = cluster_at(execution.scheduler)
    from flce.cluster.evaluator import ClusterEvaluator  # Dask is an extra.

    return ClusterEvaluator(federation, training, execution, cluster)
