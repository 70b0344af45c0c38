"""Free riders that send random noise.

An update's structure is d · cos² to another vector in d dimensions, which for noise has expectation 1. The
square makes opposition count as structure.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.audit.detectors.detector import (
    FREE_RIDER,
    Flag,
    UpdateDetector,
    directions,
    means,
    suspect,
    upper_quartile,
)

if TYPE_CHECKING:
    from torch import Tensor

    from flce.rounds.history import Round

# Flag if structure < NOISE_STRUCTURE, once a quarter of the clients reach PEER_STRUCTURE.
NOISE_STRUCTURE = 3.0
PEER_STRUCTURE = 30.0
LEAST_COSINES = 3
"""One or two cosines of an honest update are often near zero by chance."""


class UpdateStructure(NamedTuple):
    structure: np.ndarray
    """Each client's mean structure against its own last update or against the others', whichever is larger.
    It is NaN for a client with too few updates."""


class RandomUpdates(UpdateDetector[UpdateStructure]):
    name = "random updates"
    raises = (FREE_RIDER,)
    cached_as = UpdateStructure

    def start(self, n_parameters: int) -> None:
        self._last = self.history.initial().new_zeros(len(self.clients), n_parameters)
        self._squares, self._counts = np.zeros((2, 2, len(self.clients)))

    def read(self, round_: Round, updates: Tensor) -> None:
        senders = [i for i in np.flatnonzero(round_.present) if updates[i].any()]
        all_directions = sum(directions(updates[i]) for i in senders)
        for i in senders:
            own = directions(updates[i])
            for kind, other in enumerate((self._last[i], all_directions - own)):
                if (length := float(other.norm())) > 1e-3:
                    self._squares[kind, i] += len(own) * (float(own @ other) / length) ** 2
                    self._counts[kind, i] += 1
            self._last[i] = own

    def measure(self) -> UpdateStructure:
        larger = np.fmax(*means(self._squares, self._counts))
        return UpdateStructure(np.where(self._counts.sum(axis=0) >= LEAST_COSINES, larger, np.nan))

    def judge(self, found: UpdateStructure) -> Iterator[Flag]:
        peers = upper_quartile(found.structure)
        for i in np.flatnonzero((found.structure < NOISE_STRUCTURE) & (peers >= PEER_STRUCTURE)):
            text = (
                "Its updates look like random noise. They line up with its own earlier ones, or with the "
                f"other clients’, {found.structure[i]:.1f} times as well as chance; a quarter of the clients "
                f"reach {peers:,.0f} times or more."
            )
            yield suspect(self.clients[i], FREE_RIDER, text, structure=found.structure[i], peers=peers)

    def note(self, found: UpdateStructure) -> Iterator[str]:
        if upper_quartile(found.structure) < PEER_STRUCTURE:
            yield "Updates of random noise could not be told apart: the model is too small, or all are noisy."
            return
        yield "Each client’s updates were compared with random noise."
        if skipped := self.where(np.isnan(found.structure)):
            yield f"That needs several updates that are not zero, so it left out: {', '.join(skipped)}."
