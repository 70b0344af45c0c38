"""One training's rounds, with the names of each owner as one client."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from flce.core.owners import Owners
from flce.rounds.history import History, Round

if TYPE_CHECKING:
    from torch import Tensor

    from flce.extensions.baselines.inspection import Inspector

SAME_FACTS = (
    *("n_rounds", "server", "metrics", "own_metric", "why_unscored", "breakdown", "class_counts"),
    *("n_test_rows", "digest", "floats_per_scoring", "first_round", "levelled"),
)


class OwnedHistory(History):
    """An owner sends the weighted mean of its names' updates, with the sum of their weights.

    A server that averages would have made the same models from those.
    """

    def __init__(self, history: History, owners: Owners) -> None:
        self.clients, self._history = tuple(sorted(owners.names)), history
        self._holds = owners.matrix(self.clients, history.clients)
        for fact in SAME_FACTS:
            setattr(self, fact, getattr(history, fact))

    @property
    def diagnostics(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self._history.diagnostics

    def __iter__(self) -> Iterator[Round]:
        for round_ in self._history:
            weights = self._holds @ round_.weights
            updates = round_.updates.new_zeros(len(weights), len(round_.start))
            for client in np.flatnonzero(round_.present):
                owner = self._holds[:, client].argmax()
                updates[owner] += float(round_.weights[client] / weights[owner]) * round_.updates[client]
            yield replace(round_, updates=updates, weights=weights)

    def score(self, params: Tensor) -> np.ndarray:
        return self._history.score(params)

    def score_in_detail(self, params: Tensor, metric: int) -> np.ndarray:
        return self._history.score_in_detail(params, metric)

    def inspector(self) -> Inspector:
        return self._history.inspector().by_owner(self._holds)

    def initial(self) -> Tensor:
        return self._history.initial()

    def trainable(self, params: Tensor) -> Tensor:
        return self._history.trainable(params)

    def limit_threads(self) -> AbstractContextManager[None]:
        return self._history.limit_threads()

    def retrain(self, coalitions: np.ndarray) -> Iterator[Tensor]:
        return self._history.retrain(coalitions @ self._holds)
