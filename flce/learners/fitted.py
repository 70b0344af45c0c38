"""Each coalition's model is fitted in one piece, on its members' data together."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from flce.clients.clients import PooledData
from flce.data.federation import Samples
from flce.data.schema import EXAMPLE_ROWS
from flce.evaluators.cluster.concurrency import cluster_at
from flce.evaluators.fitted.cores import fit_on_cores
from flce.evaluators.fitted.evaluator import FittedEvaluator, Spread
from flce.evaluators.fitted.fitter import CoalitionData, Fitter, StackedRows, fit_coalitions
from flce.joint.predictor import Predictor
from flce.learners.learner import Learner, ModelsTrainedAlone
from flce.scoring.concordance import auc_with_variance, concordance, sample_to_order
from flce.scoring.own_metric import make_metric
from flce.scoring.test_sets.pooled import make_test_set
from flce.training.threads import usable_cores


class FittedLearner(Learner):
    """A subclass supplies the `Fitter`, which turns a coalition's data into outputs on the test rows."""

    clients: PooledData

    @property
    def engine(self) -> str:
        return self.evaluator.fitter.engine

    @abstractmethod
    def _fitter(self) -> Fitter: ...

    def _data(self, tests: Sequence[Samples], fitter: Fitter) -> CoalitionData:
        return self.clients.coalition_data(tests)

    @cached_property
    def evaluator(self) -> FittedEvaluator:
        clients, fitter = self.clients, self._fitter()
        test_set = make_test_set(clients.table, make_metric(self.training.metric, clients.schema))
        assert test_set is not None, "A utility that needs a test set is refused without one."
        return FittedEvaluator(self._data(test_set.rows, fitter), fitter, test_set, self._spread())

    def train_alone(self) -> ModelsTrainedAlone:
        evaluator, schema, parts = self.evaluator, self.clients.schema, self.evaluator.parts
        assert isinstance(parts, StackedRows), "Only clients with rows of their own are trained alone."
        names = sorted(parts.names)
        members = [parts.members[name] for name in names]
        alone = np.array([[name == other for other in parts.names] for name in names])
        targets = np.concatenate([rows.targets for rows in evaluator.test_set.rows])
        on_test_rows = np.empty(len(names))
        for places, fitted in evaluator.spread(parts, evaluator.fitter, alone):
            on_test_rows[places] = concordance(fitted.outputs, targets, schema)

        def on_training_rows(model: int | None) -> np.ndarray:
            samples = [sample_to_order(rows) for rows in members]
            fitted = fit_coalitions(
                replace(parts, tests=samples),
                evaluator.fitter,
                np.atleast_2d(alone.any(axis=0)) if model is None else alone[[model]],
            )
            outputs = np.split(fitted.outputs[0], np.cumsum([len(rows) for rows in samples])[:-1])
            pairs = zip(outputs, samples, strict=True)
            return np.array([auc_with_variance(own, rows.targets, schema) for own, rows in pairs])

        return ModelsTrainedAlone(on_test_rows, on_training_rows)

    def joint_predictor(self) -> Predictor:
        fitter, table = self._fitter(), self.clients.table
        some_rows = next(iter(table.clients.values()))
        some_rows = some_rows.take(np.arange(EXAMPLE_ROWS) % len(some_rows))
        problem = self._data([table.test or some_rows], fitter).joint_problem()
        with fitter.on_one_thread(), warnings.catch_warnings(action="ignore"):  # The valuation has told them.
            return fitter.predictor(problem, self.clients.schema, table.originals)

    def _spread(self) -> Spread:
        if self.settings.scheduler is None:
            return partial(fit_on_cores, cores=self.settings.threads or usable_cores())
        cluster = cluster_at(self.settings.scheduler)
        from flce.evaluators.cluster.fitting import fit_on_cluster  # Dask is an extra.

        return partial(fit_on_cluster, cluster=cluster)
