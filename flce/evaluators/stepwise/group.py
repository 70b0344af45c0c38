"""All that a stepwise model's server can ask of its clients, and clients whose rows are in this process."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import torch

from flce.core.digests import digest
from flce.core.member import Member
from flce.data.federation import Samples
from flce.models.stepwise.model import Parts, StepModel
from flce.scoring.columns import score_outputs
from flce.scoring.concordance import auc_with_variance, concordance, sample_to_order
from flce.scoring.metrics.metric import Metric
from flce.scoring.sites.divided_rows import DividedRows
from flce.scoring.sites.report import Report, ReportForm


class StepGroup(ABC):
    def __init__(self, model: StepModel, members: Sequence[Member]) -> None:
        """`members` are in the order of their digests."""
        self.model, self.members = model, members
        self.sizes = np.array([member.n_rows for member in members])
        self.digest = digest([member.digest for member in members])

    @abstractmethod
    def ask(
        self, models: np.ndarray, members: np.ndarray, step: int
    ) -> Iterator[tuple[int, np.ndarray, Parts]]:
        """As in `Contributors`."""

    @abstractmethod
    def reports(self, models: np.ndarray, form: ReportForm) -> dict[str, Report]:
        """This and the next two are as in `ClientGroup`."""

    @abstractmethod
    def order_test_rows(self, models: np.ndarray) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def order_training_rows(self, model: np.ndarray) -> np.ndarray: ...


class PooledSteps(StepGroup):
    """A live site is such a group too, with one client."""

    def __init__(
        self,
        model: StepModel,
        clients: Mapping[str, Samples],
        tests: Mapping[str, DividedRows],
        extra: Metric | None,
        fewest: int = 1,
    ) -> None:
        members = [
            Member(name, len(rows), rows.digest, not np.ptp(rows.targets)) for name, rows in clients.items()
        ]
        super().__init__(model, members)
        self._rows, self._tests, self._extra = (rows := [*clients.values()]), tests, extra
        self._client = cache(lambda position: model.client(rows[position], fewest))

    def ask(
        self, models: np.ndarray, members: np.ndarray, step: int
    ) -> Iterator[tuple[int, np.ndarray, Parts]]:
        for client, column in enumerate(members.T):
            if len(held := np.flatnonzero(column)):
                yield client, held, self._client(client)(models[held], step)

    def reports(self, models: np.ndarray, form: ReportForm) -> dict[str, Report]:
        reports = {}
        for name, test in self._tests.items():
            outputs = torch.from_numpy(self.model.predict(models, test.rows.features))
            scores = score_outputs(outputs, torch.tensor(test.rows.targets), form.schema, self._extra)
            reports[name] = test.report(scores, [outputs], form)
        return reports

    def order_test_rows(self, models: np.ndarray) -> dict[str, np.ndarray]:
        predict, schema = self.model.predict, self.model.schema
        return {
            name: concordance(predict(models, test.rows.features), test.rows.targets, schema)
            for name, test in self._tests.items()
        }

    def order_training_rows(self, model: np.ndarray) -> np.ndarray:
        predict, schema = self.model.predict, self.model.schema
        samples = map(sample_to_order, self._rows)
        return np.array(
            [auc_with_variance(predict(model[None], r.features)[0], r.targets, schema) for r in samples]
        )
