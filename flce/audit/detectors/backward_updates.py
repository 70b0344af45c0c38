"""Wrong labels, judged by updates that help more when they are subtracted than when they are added.

This serves where no model is trained on a client's rows alone. A model is judged by its concordance: the
share of pairs of test rows that it puts in the right order.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.audit.detectors.detector import HARMFUL, MOST_FLOATS, Flag, UpdateDetector, suspect
from flce.audit.detectors.wrong_labels import NO_RANKING, trains_alone

if TYPE_CHECKING:
    from torch import Tensor

    from flce.rounds.history import Round

EARLY_ROUNDS = 8
"""A client's "first updates" are those of the first rounds in which it took part, up to this many."""
MARGIN = 0.05
"""Flag if subtracting a client's updates gives a concordance this much higher than adding them."""


class BothWays(NamedTuple):
    forward: np.ndarray
    """The concordance of a model plus each client's updates. It is NaN if test rows have no order."""
    backward: np.ndarray
    """That of the model minus those updates."""


class BackwardUpdates(UpdateDetector[BothWays]):
    name = "the direction of updates"
    raises = (HARMFUL,)
    cached_as = BothWays

    def applies(self) -> bool:
        return not trains_alone(self.source)

    @property
    def _takes_first(self) -> bool:
        """Whether first updates move the initial model, or else each last update moves the final one.

        In a regression, first updates mostly move the mean to the client's own.
        """
        return "auc" in self.history.metrics

    def start(self, n_parameters: int) -> None:
        self._model, self._n_rounds = self.history.initial(), np.zeros(len(self.clients))
        self._steps = self._model.new_zeros(len(self.clients), n_parameters)

    def read(self, round_: Round, updates: Tensor) -> None:
        self._n_rounds += round_.present
        if self._takes_first:
            for i in np.flatnonzero(round_.present & (self._n_rounds <= EARLY_ROUNDS)):
                self._steps[i] += updates[i]
        elif self.history.metrics:
            self._model = round_.end
            for i in np.flatnonzero(round_.present):
                if updates[i].any():
                    self._steps[i] = updates[i]

    def measure(self) -> BothWays:
        if not self.history.metrics:
            return BothWays(*np.full((2, len(self.clients)), np.nan))
        return BothWays(*self.source.scheduler.alongside([partial(self._moved, sign) for sign in (1, -1)]))

    def _moved(self, sign: int) -> np.ndarray:
        import torch

        # Buffers are left alone: a variance moved backwards could turn negative.
        learnt = self.history.trainable(torch.arange(len(self._model), device=self._model.device))
        scores = []
        for steps in self._steps.split(max(1, MOST_FLOATS // len(self._model))):
            models = self._model.repeat(len(steps), 1)
            models[:, learnt] += sign * steps
            scores.append(self.history.scorer.concordance(models))
        return np.concatenate(scores)

    def judge(self, found: BothWays) -> Iterator[Flag]:
        first = "Its first updates point the wrong way. Added to the initial model, they put"
        last = "Its last update points the wrong way. Added to the final model, it puts"
        for i in np.flatnonzero(found.backward - found.forward > MARGIN):
            forward, backward = found.forward[i], found.backward[i]
            text = (
                f"{first if self._takes_first else last} {forward:.0%} of pairs of test cases in the right "
                f"order; subtracted, {backward:.0%}. Its labels may be wrong."
            )
            yield suspect(self.clients[i], HARMFUL, text, forward=forward, backward=backward)

    def note(self, found: BothWays) -> Iterator[str]:
        if np.isfinite(found.forward).any():
            tested = "first updates were" if self._takes_first else "last update was"
            yield f"Each client’s {tested} tested, forwards and backwards, for wrong labels."
        else:
            yield NO_RANKING
