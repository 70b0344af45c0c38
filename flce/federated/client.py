"""One client on its own: what runs beside its rows, and all that a server can learn from it."""

import numpy as np
from torch import Tensor

from flce.data.federation import Samples
from flce.federated.client_group import Member
from flce.federated.pooled_group import PooledGroup
from flce.scoring.divided_rows import DividedRows, Report
from flce.scoring.tallies import Tally
from flce.training.job import Job


class Client:
    """Trains and scores stacks of flat models (models, params). It is not told whose models they are."""

    def __init__(
        self, name: str, job: Job, rows: Samples, test: Samples | None, engine: str = "auto"
    ) -> None:
        self.name, self.job, self.rows = name, job, rows
        self._alone = PooledGroup(job, {name: rows}, engine, {} if test is None else {name: test})

    def describe(self) -> Member:
        """Return its name, its count of rows and their digest."""
        return self._alone.members[0]

    @property
    def engine_name(self) -> str:
        return self._alone.engine_name

    def train(self, stack: Tensor, round_number: int) -> Tensor:
        """Train each model for one round, and return the changes (models, params)."""
        with self._alone.limit_threads():
            return self._alone.updates(stack, np.ones((len(stack), 1), dtype=bool), round_number)[:, 0]

    def score(self, stack: Tensor, *, sums: bool) -> Tally:
        """Score each model on the held-out rows."""
        with self._alone.limit_threads():
            return self._alone.tally(stack, sums=sums)[self.name]

    def report(self, stack: Tensor, test: DividedRows, *, sums: bool) -> Report:
        """Score each model on the held-out rows, and sum over each of their sets."""
        with self._alone.limit_threads():
            return test.report(self._alone.engine, stack, sums=sums)

    def order_test_rows(self, stack: Tensor) -> np.ndarray:
        """Return each regression model's concordance on the held-out rows."""
        with self._alone.limit_threads():
            return self._alone.order_test_rows(stack)[self.name]

    def order_training_rows(self, stack: Tensor) -> np.ndarray:
        """Return (models, 2): each binary model's AUC on the training rows, and its variance."""
        with self._alone.limit_threads():
            return np.concatenate([self._alone.order_training_rows(model) for model in stack])
