"""A simulated training, reduced to what a server's recording of it would hold."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from flce.rounds.history import History, Round


class AsRecorded(History):
    """The updates, the claimed weights and the test set. It tells nothing of rows or of local training."""

    def __init__(self, trained: History) -> None:
        self.clients, self.n_rounds, self.server = trained.clients, trained.n_rounds, trained.server
        self.metrics, self.floats_per_scoring = trained.metrics, trained.floats_per_scoring
        self._trained, self._rounds = trained, list(trained)

    def __iter__(self) -> Iterator[Round]:
        return iter(self._rounds)

    def score(self, params: Tensor) -> np.ndarray:
        return self._trained.score(params)

    def concordance(self, params: Tensor) -> np.ndarray:
        return self._trained.concordance(params)
