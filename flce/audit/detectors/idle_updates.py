"""Free riders that send the model back unchanged."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.audit.detectors.detector import FREE_RIDER, Flag, UpdateDetector, suspect

if TYPE_CHECKING:
    from torch import Tensor

    from flce.rounds.history import Round


class RoundCounts(NamedTuple):
    present: np.ndarray
    """The rounds in which each client took part."""
    idle: np.ndarray
    """Those in which its update was zero."""


class IdleUpdates(UpdateDetector[RoundCounts]):
    name = "unchanged models"
    raises = (FREE_RIDER,)
    cached_as = RoundCounts

    def start(self, n_parameters: int) -> None:
        self._present, self._idle = np.zeros((2, len(self.clients)))

    def read(self, round_: Round, updates: Tensor) -> None:
        self._present += round_.present
        for i in np.flatnonzero(round_.present):
            self._idle[i] += not updates[i].any()

    def measure(self) -> RoundCounts:
        return RoundCounts(self._present, self._idle)

    def judge(self, found: RoundCounts) -> Iterator[Flag]:
        if not (busy := found.idle < found.present / 2).any():
            return
        for i in np.flatnonzero(~busy & (found.present > 0)):
            idle, rounds = found.idle[i], found.present[i]
            text = f"It sent the model back unchanged in {idle:,.0f} of its {rounds:,.0f} rounds."
            yield suspect(self.clients[i], FREE_RIDER, text, unchanged_rounds=idle, rounds=rounds)

    def note(self, found: RoundCounts) -> Iterator[str]:
        yield "Each client’s updates were examined for rounds in which it changed nothing."
        if absent := self.where(found.present == 0):
            yield f"These clients took part in no round, and were not examined: {', '.join(absent)}."

    def examined(self, found: RoundCounts) -> list[str]:
        return self.where(found.present > 0)
