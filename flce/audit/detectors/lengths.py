"""Updates that are too long for the rows that a client claims, or too short.

More rows mean more local steps and a longer update, so length is judged both as it is and per row. Where flce
sets the training there is a firmer measure: a step of Adam moves a parameter by about the learning rate at
most, and in a short training some parameter nearly always gets that far in every step.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flce.audit.detectors.flag import Flag, make_flag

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


def flag_lengths(clients: tuple[str, ...], found: Lengths) -> Iterator[Flag]:
    if _trains_with_adam(found):
        yield from _beyond_adam(clients, found)
        yield from _short_of_adam(clients, found)
    least = np.minimum.reduce([found.relative, found.per_row, found.largest_relative])
    # A few rows give long and noisy updates, which weigh too little to matter.
    weighted = found.relative**2 / found.per_row
    for i in np.flatnonzero((least >= OUTSIZED) & (weighted >= 1)):
        relative, per_row = found.relative[i], found.per_row[i]
        text = (
            f"In a typical round its update is {relative:,.1f} times as long as the median client’s, and "
            f"{per_row:,.1f} times as long per row claimed. It may scale its updates, or train for longer or "
            "at a higher learning rate than the others."
        )
        yield make_flag(clients[i], "outsized update", text, relative=relative, per_row=per_row)


def lengths_note(found: Lengths) -> str:
    if _trains_with_adam(found):
        return "The lengths of each client’s updates were set against the rows that it claims."
    if np.isfinite(found.relative).any():
        return (
            "The lengths of each client’s updates were set against the others’. They cannot show an "
            "overstated count of rows here."
        )
    return f"Outsized updates were not looked for: that needs {LEAST_CLIENTS} clients in a round."


def _trains_with_adam(found: Lengths) -> bool:
    """Of two middle clients, either may show it: the other may be the cheat."""
    reach = found.most_change / (found.lr * found.steps)
    reach = reach[np.isfinite(reach)]
    return len(reach) > 1 and bool(
        np.quantile(reach, 0.5, method="higher") >= USUAL_REACH[0]
        and np.quantile(reach, 0.5, method="lower") <= USUAL_REACH[1]
    )


def _beyond_adam(clients: tuple[str, ...], found: Lengths) -> Iterator[Flag]:
    allowed = found.lr * found.steps
    for i in np.flatnonzero(found.usual_change > MOST_REACH * allowed):
        change, steps = found.usual_change[i], found.steps[i]
        text = (
            f"{_plan(found, i)} In a typical round it moved one by {change:.3g}, which is "
            f"{change / allowed[i]:,.1f} times as far."
        )
        yield make_flag(clients[i], "outsized update", text, change=change, allowed=allowed[i], steps=steps)


def _short_of_adam(clients: tuple[str, ...], found: Lengths) -> Iterator[Flag]:
    allowed, change, steps = found.lr * found.steps, found.most_change, found.steps
    least = np.minimum(LEAST_REACH * allowed, WALK * found.lr * np.sqrt(steps)).clip(max=FAR)
    for i in np.flatnonzero(change < least):
        reach = change[i] / allowed[i]
        text = (
            f"{_plan(found, i)} In no round did it move one by more than {change[i]:.3g}, for which about "
            f"{reach * found.rows[i]:,.0f} rows are enough. It may also train on only some of its rows, "
            "or clip its updates."
        )
        yield make_flag(
            clients[i], "overstated rows", text, change=change[i], allowed=allowed[i], rows=found.rows[i]
        )


def _plan(found: Lengths, i: np.integer) -> str:
    steps = "one step" if found.steps[i] == 1 else f"{found.steps[i]:,.0f} steps"
    return (
        f"The {found.rows[i]:,.0f} rows that it claims make {steps} of Adam a round, which can move a "
        f"parameter by about {found.lr[i] * found.steps[i]:.3g}."
    )
