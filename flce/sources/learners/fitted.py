"""Each coalition's model is fitted in one piece, on its members' data together."""

from abc import abstractmethod
from functools import partial

from flce.evaluators.cluster.concurrency import cluster_at
from flce.evaluators.fitted.cores import fit_on_cores
from flce.evaluators.fitted.evaluator import FittedEvaluator, Spread
from flce.evaluators.fitted.fitter import Fitter
from flce.scoring.own_metric import make_metric
from flce.scoring.test_sets.pooled import make_test_set
from flce.sources.clients import PooledData
from flce.sources.learner import Learner
from flce.training.job import usable_cores


class FittedLearner(Learner):
    """A subclass supplies the `Fitter`, which turns a coalition's data into outputs on the test rows."""

    clients: PooledData
    evaluator: FittedEvaluator

    @property
    def engine(self) -> str:
        return self.evaluator.fitter.engine

    @abstractmethod
    def _fitter(self) -> Fitter: ...

    def _make_evaluator(self) -> FittedEvaluator:
        clients, fitter = self.clients, self._fitter()
        test_set = make_test_set(clients.table, make_metric(self.training.metric, clients.schema))
        return FittedEvaluator(clients.coalition_data(test_set.rows), fitter, test_set, self._spread())

    def _spread(self) -> Spread:
        if self.settings.scheduler is None:
            return partial(fit_on_cores, cores=self.settings.threads or usable_cores())
        cluster = cluster_at(self.settings.scheduler)
        from flce.evaluators.cluster.fitting import fit_on_cluster  # Dask is an extra.

        return partial(fit_on_cluster, cluster=cluster)
