"""Sources whose coalitions' models are each fitted in one piece, and have no federated rounds."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from flce.core.errors import InputError
from flce.core.game import Game, Profiles
from flce.core.options import describe
from flce.core.progress import Progress
from flce.core.scikit import ENGINE, has_scikit_interface
from flce.core.shard_ownership import ShardOwnership
from flce.core.tasks import METRICS
from flce.data.columns.outliers import has_extreme_targets
from flce.data.federation import Federation, Samples
from flce.data.profiles import profiles
from flce.data.schema import Schema
from flce.data.split.halves import with_half_rows
from flce.data.split.shards import shard_federation
from flce.evaluators.cluster.concurrency import cluster_at, spread
from flce.evaluators.fitted.cores import fit_on_cores
from flce.evaluators.fitted.evaluator import FittedEvaluator, Spread, scikit_fitter
from flce.evaluators.fitted.fitter import CoalitionData, Fitter, StackedRows
from flce.models.catalogue import model_factory
from flce.models.scikit import declared_arguments, is_scikit_model
from flce.scoring.own_metric import make_metric
from flce.scoring.test_sets.pooled import make_test_set
from flce.scoring.test_sets.test_set import TestSet
from flce.sources.settings import Settings
from flce.sources.source import Source
from flce.training.execution import Execution
from flce.training.job import usable_cores
from flce.training.settings import Training
from flce.valuing.evaluated import EvaluatedSource, class_counts
from flce.valuing.training_sources import PooledData

T = TypeVar("T")
POOLED = (
    "Each coalition's model is fitted on its members' rows together. This values pooled training, which a "
    "federated training may fall short of."
)
log = logging.getLogger("flce")


class FittedSource(EvaluatedSource):
    """What pooled rows under a scikit-learn model share with a vertical federation."""

    evaluator: FittedEvaluator
    has_rounds = False

    def __init__(
        self, clients: tuple[str, ...], table: Federation, settings: Settings, progress: Progress
    ) -> None:
        """`table` holds the task and the test rows."""
        self.table, self.explain_by, self.could_rotate = table, table.explain_by, table.held_out
        super().__init__(clients, settings.with_defaults(table.defaults), progress, table.test is not None)
        self.applies = Source.applies | {"utility", "utility_options"}
        if self.is_scored:
            self.engine = self.evaluator.fitter.engine
            self.applies |= Settings.model_fields.keys() - Training.model_fields.keys()
            self.applies |= {"model", "model_options", "metric", *self._training_settings()}

    @property
    def schema(self) -> Schema:
        return self.table.schema

    def learning_curve(self) -> dict[str, list[float]]:
        return {}

    def each_repeat(self, function: Callable[[int], T], count: int) -> list[T]:
        results = dict(spread(function, range(count), self.settings.scheduler))
        return [results[repeat] for repeat in range(count)]

    @abstractmethod
    def _parts(self, test_set: TestSet) -> CoalitionData: ...

    def _class_counts(self) -> np.ndarray | None:
        return class_counts(self.table)

    def _training_settings(self) -> set[str]:
        """Return those of the training settings that reach the model."""
        return {"hidden", "lr"} & declared_arguments(self.settings).keys()

    def _fitter(self, training: Training, execution: Execution) -> Fitter:
        name = describe(training.model)
        if execution.engine not in ("auto", ENGINE):
            raise InputError(
                f"--engine chooses how torch models are trained, and {name} is none. Leave it out."
            )
        if execution.device.startswith("cuda"):
            raise InputError(
                f"--device moves torch models, and {name} is none. Leave it out, and give the model's own "
                "option for a GPU with --model-option."
            )
        fitter = scikit_fitter(self.schema, training)
        if self.settings.utility == "log-loss" and not fitter.has_probabilities:
            raise InputError(
                f"The model {name} has no predict_proba, so it has no log-loss. Use a utility such as "
                "accuracy or auc, or wrap the model in CalibratedClassifierCV."
            )
        return fitter

    def _make_evaluator(self, training: Training, execution: Execution) -> FittedEvaluator:
        fitter = self._fitter(training, execution)
        test_set = make_test_set(self.table, make_metric(training.metric, self.schema))
        return FittedEvaluator(self._parts(test_set), fitter, test_set, _spread(execution))


class FittedRows(FittedSource):
    """A scikit-learn model is fitted on each coalition's rows together."""

    def __init__(self, federation: Federation, settings: Settings, progress: Progress) -> None:
        self.federation = federation
        if federation.task not in METRICS:
            raise InputError(
                f"A scikit-learn model is scored on one class or number a row, and this task is "
                f"{federation.task}. Use a torch model, or value one target at a time."
            )
        for name, rows in federation.clients.items():
            if rows.free_ride is not None or rows.cheat:
                raise InputError(
                    f"Client {name!r} attacks through its updates, and a scikit-learn model has none. Choose "
                    "an attack on the rows, or a torch model."
                )
        super().__init__(federation.names, federation, settings, progress)

    def game(self) -> Game:
        if self.utility.reads != "test":
            return self._build(self.federation if self.utility.reads == "federation" else self.history())
        log.info(POOLED)
        return super().game()

    def history(self) -> NoReturn:
        raise InputError(
            "This method or utility reads the rounds of a federated training, and a scikit-learn model is "
            "fitted in one piece. Use a test metric with a method such as shapley, or a torch model."
        )

    def describe(self) -> dict[str, Any]:
        federation = self.federation
        rows = dict(zip(federation.names, federation.sizes.tolist(), strict=True))
        return {"name": federation.name, "digest": federation.digest, "task": federation.task, "rows": rows}

    def in_shards(
        self, owners: Mapping[str, Sequence[str]], shard_rows: int | None, keep_repeats: bool
    ) -> tuple[Federation, ShardOwnership]:
        return shard_federation(self.federation, owners, shard_rows, self.settings.seed, keep_repeats)

    def other_folds(self) -> Sequence[Federation]:
        return self.federation.other_folds

    def with_half_rows(self, client: str) -> Federation:
        return with_half_rows(self.federation, client, self.settings.seed)

    def profiles(self) -> Profiles:
        return profiles(self.federation)

    @property
    def has_extreme_targets(self) -> bool:
        return has_extreme_targets(self.federation)

    def _parts(self, test_set: TestSet) -> CoalitionData:
        clients = {name: _in_memory(rows) for name, rows in self.federation.clients.items()}
        return StackedRows(clients, [_in_memory(rows) for rows in test_set.rows])


def open_rows(federation: Federation, settings: Settings, progress: Progress) -> PooledData | FittedRows:
    """Return the source that suits the model."""
    if isinstance(settings.model, str) and ":" not in settings.model:
        return PooledData(federation, settings, progress)
    if has_scikit_interface(model_factory(settings)):
        return FittedRows(federation, settings, progress)
    # Only calling a function shows what it makes, and a torch model can be too costly to build twice.
    try:
        return PooledData(federation, settings, progress)
    except InputError:
        if not is_scikit_model(federation.schema, settings):
            raise
    return FittedRows(federation, settings, progress)


def _in_memory(rows: Samples) -> Samples:
    """Read rows that are stored sparsely or on disk."""
    return (
        rows if isinstance(rows.features, np.ndarray) else replace(rows, features=np.asarray(rows.features))
    )


def _spread(execution: Execution) -> Spread:
    if execution.scheduler is None:
        return partial(fit_on_cores, cores=execution.threads or usable_cores())
    cluster = cluster_at(execution.scheduler)
    from flce.evaluators.cluster.fitting import fit_on_cluster  # Dask is an extra.

    return partial(fit_on_cluster, cluster=cluster)
