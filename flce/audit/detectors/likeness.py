"""Updates that are copies of another client's, or echoes of the server's last step.

Each update is compared with some sources: the global step of the round before, and every other update.
It is taken for a copy if it has almost the same direction as a source in most rounds, or if it leans towards
one and all the rest of it is random noise. The rest of an honest update is not: it comes from the same rows
in every round, and so lines up from one round to the next.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from flce.audit.detectors.flag import Flag, FlagKind, make_flag

# The rest of an update is noise if its structure is below NOISE_STRUCTURE, once a quarter of the clients
# reach PEER_STRUCTURE. Structure is the mean of d · cos² between rounds, which is 1 for noise.
NOISE_STRUCTURE = 2.5
PEER_STRUCTURE = 20.0
MOST_CLIENTS = 1_000
"""Among more clients, updates are compared with the global step alone."""
STEP = -1
"""Stands for the last global step, where a source is otherwise a client's position."""


class Likeness(NamedTuple):
    """Each array has a number per client, which is NaN where it was not measured."""

    source: np.ndarray
    """The source whose direction it had in the largest share of rounds."""
    delay: np.ndarray
    """1 if it matched that client's update of the round before, else 0."""
    matched: np.ndarray
    compared: np.ndarray
    """The rounds in which it matched that source, and those in which it could have."""
    cosine: np.ndarray
    """Its mean cosine with that source in the rounds that matched."""
    usual: np.ndarray
    """Its mean cosine with the other clients' updates."""
    base: np.ndarray
    """Of the sources that it leans towards, the one that leaves the least structure in the rest."""
    base_cosine: np.ndarray
    rest: np.ndarray
    """The structure of that rest."""
    any_rest: np.ndarray
    """The least structure that any source leaves, whether it leans towards it or not."""


def flag_likeness(clients: tuple[str, ...], found: Likeness) -> Iterator[Flag]:
    for i in np.flatnonzero(found.matched > found.compared / 2):
        source, matched, rounds, cosine = (
            int(found.source[i]),
            found.matched[i],
            found.compared[i],
            found.cosine[i],
        )
        if source == STEP:
            what, ending = "the global model’s step of the round before", "Sending that back needs no data."
        elif found.delay[i]:
            what, ending = f"{clients[source]}’s of the round before", "It sent them second."
        else:
            what, ending = f"{clients[source]}’s", "The updates do not show who copied whom."
        usual = found.usual[i]
        contrast = f", against {usual:.2f} with the other clients’ on average" if np.isfinite(usual) else ""
        text = (
            f"In {matched:,.0f} of {rounds:,.0f} rounds its update had the same direction as {what}: "
            f"a cosine of {cosine:.4f}{contrast}. {ending}"
        )
        kind: FlagKind = "echoed update" if source == STEP else "copied update"
        yield make_flag(clients[i], kind, text, matched_rounds=matched, rounds=rounds, cosine=cosine)

    known = found.any_rest[np.isfinite(found.any_rest)]
    peers = float(np.quantile(known, 0.75, method="higher")) if len(known) else 0.0
    for i in np.flatnonzero((found.rest < NOISE_STRUCTURE) & (peers >= PEER_STRUCTURE)):
        source, cosine, rest = int(found.base[i]), found.base_cosine[i], found.rest[i]
        what = "the global model’s step of the round before" if source == STEP else f"{clients[source]}’s"
        mutual = source != STEP and found.base[source] == i and found.rest[source] < NOISE_STRUCTURE
        text = (
            f"Its updates look like {what} plus random noise. Their cosine is {cosine:.2f}, and the rest "
            f"lines up from round to round only {rest:.1f} times as well as chance; a quarter of the clients "
            f"reach {peers:,.0f} times or more."
        ) + (" The updates do not show who copied whom." if mutual else "")
        kind = "echoed update" if source == STEP else "copied update"
        yield make_flag(clients[i], kind, text, cosine=cosine, structure=rest, peers=peers)


def likeness_note(found: Likeness) -> str:
    if not found.compared.any():
        return "Copied and echoed updates were not looked for: the model or the training is too small."
    if len(found.compared) > MOST_CLIENTS:
        return (
            "Each client’s updates were compared with the global model’s steps, but not with the other "
            f"clients’: that takes at most {MOST_CLIENTS:,} clients."
        )
    return "Each client’s updates were compared with the others’, and with the global model’s steps."
