"""Clients that look like free riders or harmful, with the evidence.

Concordance is the share of pairs of rows that a model puts in the right order; a guess gets 0.5.
The thresholds were set on seeds 100 to 141, and benchmarks/flags.py measures them on others.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from flce.audit.detectors.flag import Flag as Flag
from flce.audit.detectors.flag import Screening as Screening
from flce.audit.detectors.flag import make_flag
from flce.audit.detectors.labels import SoloModels, flag_wrong_labels, labels_notes, unmeasured
from flce.audit.detectors.lengths import Lengths, flag_lengths, lengths_note
from flce.audit.detectors.likeness import Likeness, flag_likeness, likeness_note
from flce.core.valuation import Valuation

# Random updates. Flag if structure < NOISE_STRUCTURE, once a quarter of the clients reach PEER_STRUCTURE.
NOISE_STRUCTURE = 3.0
PEER_STRUCTURE = 30.0

EARLY_ROUNDS = 8
"""A client's "first updates" are those of the first rounds in which it took part, up to this many."""
BACKWARD_MARGIN = 0.05
"""Flag if subtracting a client's updates gives a concordance this much higher than adding them."""

# A table of utilities. A pair is a coalition with the client and the same one without it.
LEAST_PAIRS = 4
"""A client with fewer pairs is not examined."""
MOST_PAIRS = 4096
"""A client with more is examined on a sample of them."""
HARMFUL_SHARE = 0.9
"""Flag if the client lowers the utility in this share of its pairs."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each array has a number per client, which is NaN where it was not measured."""

    clients: tuple[str, ...]
    effects: dict[int, np.ndarray]
    effects_metric: str | None
    solo: SoloModels
    likeness: Likeness
    lengths: Lengths
    present: np.ndarray
    """Rounds in which the client took part."""
    idle: np.ndarray
    """Rounds in which its update was zero."""
    structure: np.ndarray
    """How well its updates line up with its own last one or with the others', as a multiple of chance."""
    forward: np.ndarray
    """The test AUC of the initial model plus its first updates."""
    backward: np.ndarray
    """The test AUC of the initial model minus its first updates."""
    last_forward: np.ndarray
    """For a recorded regression, the test concordance of the final model plus its last update."""
    last_backward: np.ndarray
    """For a recorded regression, the test concordance of the final model minus its last update."""


def judge(evidence: Evidence) -> Screening:
    """Give each client its first flag, if any: what a free rider's model scores says nothing of its data."""
    flags: dict[str, Flag] = {}
    for flag in (
        *_idle(evidence),
        *flag_likeness(evidence.clients, evidence.likeness),
        *_noisy(evidence),
        *flag_lengths(evidence.clients, evidence.lengths),
        *flag_wrong_labels(evidence.solo),
        *_backwards(evidence),
    ):
        flags.setdefault(flag.client, flag)
    effects = {
        str(number): {c: e for c, e in zip(evidence.clients, row.tolist(), strict=True) if np.isfinite(e)}
        for number, row in evidence.effects.items()
    }
    return Screening(
        flags=[flags[c] for c in sorted(flags)],
        notes=list(_notes(evidence)),
        examined=[
            client for client, rounds in zip(evidence.clients, evidence.present, strict=True) if rounds
        ],
        effects=effects,
        effects_metric=evidence.effects_metric,
    )


def free_riders_and_harmful(evidence: Evidence) -> list[Flag]:
    """Return the flags on free riders and harmful clients alone, for their own benchmark."""
    return [*_idle(evidence), *_noisy(evidence), *flag_wrong_labels(evidence.solo), *_backwards(evidence)]


def _idle(evidence: Evidence) -> Iterator[Flag]:
    if not (busy := evidence.idle < evidence.present / 2).any():
        return
    for i in np.flatnonzero(~busy & (evidence.present > 0)):
        idle, rounds = evidence.idle[i], evidence.present[i]
        text = f"It sent the model back unchanged in {idle:,.0f} of its {rounds:,.0f} rounds."
        yield make_flag(evidence.clients[i], "free rider", text, unchanged_rounds=idle, rounds=rounds)


def _noisy(evidence: Evidence) -> Iterator[Flag]:
    peers = _upper_quartile(evidence.structure)
    for i in np.flatnonzero((evidence.structure < NOISE_STRUCTURE) & (peers >= PEER_STRUCTURE)):
        text = (
            "Its updates look like random noise. They line up with its own earlier ones, or with the other "
            f"clients’, {evidence.structure[i]:.1f} times as well as chance; a quarter of the clients reach "
            f"{peers:,.0f} times or more."
        )
        yield make_flag(evidence.clients[i], "free rider", text, structure=evidence.structure[i], peers=peers)


def _backwards(evidence: Evidence) -> Iterator[Flag]:
    first = "Its first updates point the wrong way. Added to the initial model, they put"
    last = "Its last update points the wrong way. Added to the final model, it puts"
    for opening, forward, backward in (
        (first, evidence.forward, evidence.backward),
        (last, evidence.last_forward, evidence.last_backward),
    ):
        for i in np.flatnonzero(backward - forward > BACKWARD_MARGIN):
            text = (
                f"{opening} {forward[i]:.0%} of pairs of test cases in the right order; "
                f"subtracted, {backward[i]:.0%}. Its labels may be wrong."
            )
            yield make_flag(evidence.clients[i], "harmful", text, forward=forward[i], backward=backward[i])


def _notes(evidence: Evidence) -> Iterator[str]:
    yield "Each client’s updates were examined for rounds in which it changed nothing."
    if _upper_quartile(evidence.structure) >= PEER_STRUCTURE:
        yield "Each client’s updates were compared with random noise."
        if skipped := unmeasured(evidence.clients, evidence.structure):
            yield f"That needs several updates, so it left out: {skipped}."
    else:
        yield "Updates of random noise could not be told apart: the model is too small, or all are noisy."
    yield likeness_note(evidence.likeness)
    yield lengths_note(evidence.lengths)
    if np.isfinite(evidence.forward).any():
        yield "Each client’s first updates were tested, forwards and backwards, for wrong labels."
    elif np.isfinite(evidence.last_forward).any():
        yield "Each client’s last update was tested, forwards and backwards, for wrong labels."
    else:
        yield from labels_notes(evidence.solo)


def screen_record(valuation: Valuation) -> Screening:
    """With no updates to read, judge a table's clients by what they add to the coalitions that were asked."""
    if valuation.utility != "given":
        return Screening(notes=["Nobody was examined: that needs the updates, which `flce estimate` reads."])
    flags, examined = [], []
    for client, gains in zip(valuation.contributions, _marginals(valuation), strict=True):
        pairs, lower = len(gains), int((gains < 0).sum())
        examined += [client] if pairs >= LEAST_PAIRS else []
        if pairs >= LEAST_PAIRS and not gains.any():
            text = f"It changes the utility of none of the {pairs:,} coalitions that it was added to."
            flags.append(make_flag(client, "free rider", text, coalitions=pairs))
        elif pairs >= LEAST_PAIRS and lower >= HARMFUL_SHARE * pairs:
            text = f"It lowers the utility of {lower:,} of the {pairs:,} coalitions that it was added to."
            flags.append(make_flag(client, "harmful", text, lowered=lower, coalitions=pairs))
    note = (
        f"Only utilities were given. {len(examined):,} of {len(valuation.contributions):,} clients joined "
        f"at least {LEAST_PAIRS} known coalitions, and were examined for adding nothing or nearly always "
        "doing harm."
    )
    return Screening(flags=flags, notes=[note], examined=sorted(examined))


def _marginals(valuation: Valuation) -> Iterator[np.ndarray]:
    """Yield each client's v(S + i) − v(S) over the pairs in the record, or an even sample of them."""
    coalitions, utilities = valuation.record.coalitions, valuation.record.columns["utility"]
    # A coalition's key is the sum of its members' random 64-bit numbers, so removing one is a subtraction.
    numbers = np.frombuffer(np.random.default_rng(0).bytes(8 * coalitions.shape[1]), np.uint64)
    keys = np.einsum("ci,i->c", coalitions, numbers)  # Unlike @, this makes no wide copy of the matrix.
    known, first = np.unique(keys, return_index=True)
    for column, number in zip(coalitions.T, numbers, strict=True):
        rows = first[column[first]]
        rows = rows[:: len(rows) // MOST_PAIRS + 1]
        without = np.searchsorted(known, keys[rows] - number).clip(max=len(known) - 1)
        found = known[without] == keys[rows] - number
        yield utilities[rows[found]] - utilities[first[without[found]]]


def _upper_quartile(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(np.quantile(known, 0.75, method="higher")) if len(known) else 0.0
