"""Updates that are too long for the rows that a client claims, or too short.

More rows mean more local steps and a longer update, so length is judged both as it is and per row. Where flce
sets the training there is a firmer measure: a step of Adam moves a parameter by about the learning rate at
most, and in a short training some parameter nearly always gets that far in every step.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.audit.detectors.detector import Flag, FlagKind, UpdateDetector, suspect
from flce.core.features import Need

if TYPE_CHECKING:
    from torch import Tensor

    from flce.rounds.history import Round

OUTSIZED_UPDATE = FlagKind("outsized update", "sends unusually long updates")
OVERSTATED_ROWS = FlagKind("overstated rows", "may have fewer rows than it claims")

OUTSIZED = 2.0
"""Flag a client whose updates are this many times as long as the median client's, as they are and per row."""
LEAST_CLIENTS = 3
# A client's reach is the largest change of one parameter, as a share of learning rate × steps.
MOST_REACH = 1.5
LEAST_REACH = 0.6
USUAL_REACH = (0.7, 1.3)
"""Reach is judged only if the median client's lies in this range, which shows that they train with Adam."""
# A longer training settles before its last step, and then moves like a random walk. So no more is asked of
# it than a change of WALK · learning rate · √steps, and never more than FAR.
WALK = 2.75
FAR = 0.4


class Lengths(NamedTuple):
    """Each array has a number per client, which is NaN where it was not measured."""

    relative: np.ndarray
    """Its update's length over the median client's, in the median round."""
    per_row: np.ndarray
    """The same, for length divided by the rows claimed."""
    largest_relative: np.ndarray
    """The lesser of those two, for the largest change of one parameter in place of the length."""
    usual_change: np.ndarray
    most_change: np.ndarray
    """The largest change of one parameter, in the median round and in any. Clipped updates have no `most`."""
    rows: np.ndarray
    steps: np.ndarray
    lr: np.ndarray
    """The rows claimed, the local steps that they make, and the learning rate. A recording has none."""


class UpdateLengths(UpdateDetector[Lengths]):
    """Keeps five numbers for each client and round."""

    name = "the lengths of updates"
    raises = (OUTSIZED_UPDATE, OVERSTATED_ROWS)
    cached_as = Lengths

    def start(self, n_parameters: int) -> None:
        self._rounds: list[np.ndarray] = []

    def read(self, round_: Round, updates: Tensor) -> None:
        lowest, highest = updates.aminmax(dim=1)
        length, largest = updates.norm(dim=1).cpu().numpy(), highest.maximum(-lowest).cpu().numpy()
        sent = round_.present & (length > 0)
        numbers = np.full((5, len(sent)), np.nan, np.float32)
        numbers[:2, sent] = length[sent], largest[sent]
        if sent.sum() >= LEAST_CLIENTS:
            sizes = numbers[:2, sent]
            plain, per_row = (
                s / np.median(s, axis=1, keepdims=True) for s in (sizes, sizes / round_.weights[sent])
            )
            numbers[2:, sent] = plain[0], per_row[0], np.minimum(plain[1], per_row[1])
        self._rounds.append(numbers)

    def measure(self) -> Lengths:
        by_round = np.stack(self._rounds, axis=1)
        length, largest = by_round[:2]
        usual_change, *relative = np.ma.median(np.ma.masked_invalid(by_round[1:]), axis=1).filled(np.nan)
        is_clipped = np.sum(length > (1 - 1e-5) * np.fmax.reduce(length), axis=0) > 1
        most_change = np.where(is_clipped, np.nan, np.fmax.reduce(largest))
        return Lengths(*np.array([*relative, usual_change, most_change, *self._planned_work()]))

    def _planned_work(self) -> np.ndarray:
        """Return each client's rows, local steps and learning rate, if its updates hold all those steps."""
        work = np.full((3, len(self.clients)), np.nan)
        if self.source.offers(Need.TRAINING):
            group = self.federated_evaluator.client_group
            training, rows = group.job.training, group.sizes[[*map(group.names.index, self.clients)]]
            if not (group.job.strategy.partial_work or training.clip_norm):
                steps = np.ceil(rows / training.batch_size) * training.local_epochs
                work[0], work[1], work[2] = rows, steps, training.lr
        return work

    def judge(self, found: Lengths) -> Iterator[Flag]:
        if _trains_with_adam(found):
            yield from self._beyond_adam(found)
            yield from self._short_of_adam(found)
        least = np.minimum.reduce([found.relative, found.per_row, found.largest_relative])
        # A few rows give long and noisy updates, which weigh too little to matter.
        weighted = found.relative**2 / found.per_row
        for i in np.flatnonzero((least >= OUTSIZED) & (weighted >= 1)):
            relative, per_row = found.relative[i], found.per_row[i]
            text = (
                f"In a typical round its update is {relative:,.1f} times as long as the median client’s, "
                f"and {per_row:,.1f} times as long per row claimed. It may scale its updates, or train for "
                "longer or at a higher learning rate than the others."
            )
            yield suspect(self.clients[i], OUTSIZED_UPDATE, text, relative=relative, per_row=per_row)

    def note(self, found: Lengths) -> Iterator[str]:
        if _trains_with_adam(found):
            yield "The lengths of each client’s updates were set against the rows that it claims."
        elif np.isfinite(found.relative).any():
            yield (
                "The lengths of each client’s updates were set against the others’. They cannot show an "
                "overstated count of rows here."
            )
        else:
            yield f"Outsized updates were not looked for: that needs {LEAST_CLIENTS} clients in a round."

    def _beyond_adam(self, found: Lengths) -> Iterator[Flag]:
        allowed = found.lr * found.steps
        for i in np.flatnonzero(found.usual_change > MOST_REACH * allowed):
            client, change, steps = self.clients[i], found.usual_change[i], found.steps[i]
            text = (
                f"{_plan(found, i)} In a typical round it moved one by {change:.3g}, which is "
                f"{change / allowed[i]:,.1f} times as far."
            )
            yield suspect(client, OUTSIZED_UPDATE, text, change=change, allowed=allowed[i], steps=steps)

    def _short_of_adam(self, found: Lengths) -> Iterator[Flag]:
        allowed = found.lr * found.steps
        least = np.minimum(LEAST_REACH * allowed, WALK * found.lr * np.sqrt(found.steps)).clip(max=FAR)
        for i in np.flatnonzero(found.most_change < least):
            client, change, rows = self.clients[i], found.most_change[i], found.rows[i]
            text = (
                f"{_plan(found, i)} In no round did it move one by more than {change:.3g}, for which about "
                f"{change / allowed[i] * rows:,.0f} rows are enough. It may also train on only some of its "
                "rows, or clip its updates."
            )
            yield suspect(client, OVERSTATED_ROWS, text, change=change, allowed=allowed[i], rows=rows)


def _trains_with_adam(found: Lengths) -> bool:
    """Of two middle clients, either may show it: the other may be the cheat."""
    reach = found.most_change / (found.lr * found.steps)
    reach = reach[np.isfinite(reach)]
    return len(reach) > 1 and bool(
        np.quantile(reach, 0.5, method="higher") >= USUAL_REACH[0]
        and np.quantile(reach, 0.5, method="lower") <= USUAL_REACH[1]
    )


def _plan(found: Lengths, i: np.integer) -> str:
    steps = "one step" if found.steps[i] == 1 else f"{found.steps[i]:,.0f} steps"
    return (
        f"The {found.rows[i]:,.0f} rows that it claims make {steps} of Adam a round, which can move a "
        f"parameter by about {found.lr[i] * found.steps[i]:.3g}."
    )
