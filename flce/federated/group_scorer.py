"""Scoring a client group's models: its engine runs them on the server's rows, or its clients on their own."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from flce.federated.client_group import ClientGroup
from flce.federated.pooled_group import concordances
from flce.federated.scorer import RunnableModel, Scorer
from flce.models.feeding import feed_of
from flce.models.flat import state_tensors
from flce.scoring.test_sets.at_server import ServerTestSet
from flce.scoring.test_sets.at_sites import SiteTestSet
from flce.scoring.test_sets.test_set import TestSet


class GroupScorer(Scorer, ABC):
    """Training calls `score_on_device` and `entries`, which leave it to the caller to limit the threads."""

    def __init__(self, client_group: ClientGroup, test_set: TestSet) -> None:
        self._use(test_set)
        self._group, self.floats_per_scoring = client_group, client_group.floats_per_scoring

    @abstractmethod
    def score_on_device(self, params: Tensor) -> Tensor:
        """As `score`, without waiting for a GPU."""

    @abstractmethod
    def entries(self, params: Tensor, wanted: np.ndarray | None = None) -> np.ndarray:
        """Return (models, entries, metrics). Only the entries of `wanted` (models, metrics) need be right."""

    @abstractmethod
    def _regression_concordance(self, params: Tensor) -> np.ndarray: ...

    def score(self, params: Tensor) -> np.ndarray:
        with self._group.limit_threads():
            return self.score_on_device(params).cpu().numpy()

    def score_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        wanted = np.tile(np.arange(len(self.metrics)) == metric, (len(params), 1))
        with self._group.limit_threads():
            return self.entries(params, wanted)[..., metric]

    def concordance(self, params: Tensor) -> np.ndarray:
        if self._group.job.schema.task != "regression":
            return super().concordance(params)
        with self._group.limit_threads():
            return self._regression_concordance(params)


class _AtServer(GroupScorer):
    test_set: ServerTestSet

    def score_on_device(self, params: Tensor) -> Tensor:
        return self._group.engine.score(params, self.test_set.rows[0])

    def entries(self, params: Tensor, wanted: np.ndarray | None = None) -> np.ndarray:
        engine, (rows,) = self._group.engine, self.test_set.rows
        if wanted is None or (wanted == wanted[0]).all():
            test_set = self.test_set if wanted is None else self.test_set.only(*np.flatnonzero(wanted[0]))
            return engine.score_in_detail(params, rows, test_set)
        entries = np.empty((len(params), self.breakdown.size, len(self.metrics)))
        for metrics in np.unique(wanted, axis=0):
            models = (wanted == metrics).all(axis=1)
            entries[models] = self.entries(params[models], wanted[models])
        return entries

    def runnable_model(self) -> RunnableModel:
        job = self._group.job

        def run(model: nn.Module, features: Tensor) -> Tensor:
            feed = feed_of(job.model)
            return job.read_outputs(feed.call(model, feed.typed(features)))

        return RunnableModel(job.model, list(state_tensors(job.model).values()), run)

    def _regression_concordance(self, params: Tensor) -> np.ndarray:
        return concordances(self._group.engine, params, self.test_set.rows[0])


class _AtSites(GroupScorer):
    test_set: SiteTestSet

    def score_on_device(self, params: Tensor) -> Tensor:
        reports = self._group.reports(params, self.test_set.form(in_detail=False))
        return torch.from_numpy(self.test_set.scores_from(reports))

    def entries(self, params: Tensor, wanted: np.ndarray | None = None) -> np.ndarray:
        return self.test_set.entries_from(self._group.reports(params, self.test_set.form(in_detail=True)))

    def _regression_concordance(self, params: Tensor) -> np.ndarray:
        return self.test_set.concordance_from(self._group.order_test_rows(params))


def group_scorer(client_group: ClientGroup, test_set: TestSet) -> GroupScorer:
    if isinstance(test_set, SiteTestSet):
        return _AtSites(client_group, test_set)
    return _AtServer(client_group, test_set)
