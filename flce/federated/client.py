"""One client on its own: what runs beside its rows, and all that a server can learn from it."""

import numpy as np
from torch import Tensor

from flce.data.federation import Samples
from flce.federated.pooled_group import PooledGroup, concordances, make_report
from flce.scoring.sites.divided_rows import DividedRows
from flce.scoring.sites.report import Report, ReportForm
from flce.training.job import Job


class Client:
    """Trains and scores stacks of flat models (models, params). It is not told whose models they are."""

    def __init__(
        self, name: str, job: Job, rows: Samples, test: DividedRows | None, engine: str = "auto"
    ) -> None:
        self.name, self.job, self.rows, self._test = name, job, rows, test
        self._alone = PooledGroup(job, {name: rows}, engine)

    def train(self, stack: Tensor, round_number: int) -> Tensor:
        """Train each model for one round, and return the changes (models, params)."""
        with self._alone.limit_threads():
            return self._alone.updates(stack, np.ones((len(stack), 1), dtype=bool), round_number)[:, 0]

    def report(self, stack: Tensor, form: ReportForm) -> Report:
        """Score each model on the held-out rows."""
        assert self._test is not None
        with self._alone.limit_threads():
            return make_report(self._alone.engine, stack, self._test, form)

    def order_test_rows(self, stack: Tensor) -> np.ndarray:
        """Return each regression model's concordance on the held-out rows."""
        assert self._test is not None
        with self._alone.limit_threads():
            return concordances(self._alone.engine, stack, self._test.rows)

    def order_training_rows(self, stack: Tensor) -> np.ndarray:
        """Return (models, 2): each binary model's AUC on the training rows, and its variance."""
        with self._alone.limit_threads():
            return np.concatenate([self._alone.order_training_rows(model) for model in stack])
