"""Recognising secure aggregation, under which no recorded update is a client's own.

Masks cancel in the server's sum, but so do the updates of clients that disagree, and privacy noise is as
random as a mask. What sets masks apart is that they are both random and cancelling, or far larger than
any model.
"""

import logging

import numpy as np
from numpy.linalg import norm

from flce.core.errors import InputError
from flce.recording.replies import Replies

log = logging.getLogger("flce")

CANCELLED = 0.5
"""Updates cancel if their sum is below this share of what independent updates would add up to."""
REPEATED = 0.3
"""Clients that disagree pull the same way round after round: their mean cosine is above this."""
NOISE_KURTOSIS = 4
"""Uniform noise has a kurtosis of 1.8 and normal noise of 3. A network's gradients have far more."""
CHANCE = 1e-5
"""How unlikely it must be that independent noise cancelled as well as the updates did."""
DOUBTFUL_SIZE = 2
"""Cancelling updates get a warning if each is this many times the size of the global model."""
MASKED_SIZE = 10
"""At this size they are refused, unless two opposed groups of clients would explain them."""
QUANTISED_SIZE = 100
"""Models of whole numbers are refused at this size, whether they cancel or not."""
SCRAMBLED_SIZE = 1_000
"""Any updates that differ much from each other are refused at this size."""


class MaskCheck:
    """Reads the rounds in order, and raises once they show secure aggregation."""

    def __init__(self) -> None:
        self._compared = 0
        self._most_clients = 0
        self._identical: list[int] = []
        self._doubtful: list[int] = []
        self._begin_streak()

    def add(self, replies: Replies) -> None:
        if len(replies.clients) < 2 or not len(replies.entries):
            return
        self._compared += 1
        self._most_clients = max(self._most_clients, len(replies.clients))
        if (replies.updates == replies.updates[0]).all():
            self._identical.append(replies.number)
            return
        size, remainder = _relative_size(replies), _remainder(replies)
        cancels = remainder < CANCELLED and _kurtosis(replies.updates) < NOISE_KURTOSIS
        if _scrambled(replies, size) or (cancels and size > MASKED_SIZE and not _two_camps(replies.updates)):
            raise _refusal(replies.number, "every update is far larger than the model that they add up to")
        if not cancels:
            self._begin_streak()
            return
        if size > DOUBTFUL_SIZE:
            self._doubtful.append(replies.number)
        self._extend_streak(replies, remainder)
        if self._cosines and np.mean(self._cosines) < REPEATED and self._log_chance < np.log(CHANCE):
            raise _refusal(self._streak_start, "the updates are random noise that cancels in their sum")

    def finish(self) -> None:
        """Judge what only the whole recording shows."""
        if self._identical:
            first = self._identical[0]
            # Two clients may well hold the same rows, and masks hide nothing between two.
            if len(self._identical) == self._compared and self._most_clients > 2:
                raise _refusal(first, "all clients' updates are identical")
            log.warning(
                "All clients' updates are identical in %d rounds, first in round %d. Secure aggregation does "
                "that: it hides each client's own update, and the contributions then mean nothing.",
                *(len(self._identical), first),
            )
        if self._doubtful:
            log.warning(
                "In %d rounds, first in round %d, the updates are larger than the model and cancel each "
                "other. Either the clients disagree sharply, or secure aggregation masked the updates and "
                "the contributions mean nothing.",
                *(len(self._doubtful), self._doubtful[0]),
            )

    def _begin_streak(self) -> None:
        """Forget the rounds so far: only unbroken streaks of cancelling rounds count."""
        self._streak_start, self._log_chance = 0, 0.0
        self._cosines: list[float] = []
        self._last: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def _extend_streak(self, replies: Replies, remainder: float) -> None:
        self._streak_start = self._streak_start or replies.number
        # Chernoff's bound on the chance that a chi-squared variable falls to this share of its mean.
        share = max(remainder, 0.01) ** 2
        self._log_chance += len(replies.entries) / 2 * (np.log(share) + 1 - share)
        departures = replies.updates - replies.updates.mean(axis=0)
        for client, now in zip(replies.clients, departures, strict=True):
            if client in self._last:
                entries, before = self._last[client]
                _, here, there = np.intersect1d(replies.entries, entries, return_indices=True)
                if lengths := norm(now[here]) * norm(before[there]):
                    self._cosines.append(now[here] @ before[there] / lengths)
            self._last[client] = replies.entries, now


def _refusal(number: int, sign: str) -> InputError:
    earlier = f", or value the rounds before it with --rounds {number - 1}" if number > 1 else ""
    return InputError(
        f"The recording was made under secure aggregation, it seems: from round {number}, {sign}. That hides "
        f"each client's own update, which a recording must hold. Record a run without it{earlier}. If it has "
        "to stay on, let the clients score themselves in the next run, with flce.flower.SelfScoringWorkflow."
    )


def _relative_size(replies: Replies) -> float:
    """Return the smallest update's size over the global model's; 0 if a model of zeros gives no scale."""
    if np.abs(replies.start).max() < 1e-6:  # Zeros, up to rounding.
        return 0.0
    return float(norm(replies.updates, axis=1).min() / max(norm(replies.start), norm(replies.end)))


def _remainder(replies: Replies) -> float:
    """Return the size of the updates' sum over what independent updates would give: 0 if they cancel."""
    if _undone(replies):
        return 1.0
    change = norm(replies.end - replies.start)
    remainders = [1.0]
    for shares in (replies.shares, np.full(len(replies.shares), 1 / len(replies.shares))):
        lengths = shares * norm(replies.updates, axis=1)
        if lengths.min() > 0.1 * lengths.max():  # Everyone is masked, not just a pair of attackers.
            remainders.append(float(norm(shares @ replies.updates) / norm(lengths)))
            # Masks that wrap around a modulus cancel only in the server's own arithmetic.
            if replies.averaged and _relative_size(replies) > DOUBTFUL_SIZE:
                remainders.append(float(change / norm(lengths)))
    return min(remainders)


def _undone(replies: Replies) -> bool:
    """Say whether one client undid the others' work, wholly or in part. Masks leave the progress intact."""
    change, lengths = replies.end - replies.start, norm(replies.updates, axis=1)
    if norm(change) <= 1e-6 * max(norm(replies.start), lengths.max()):
        return True
    return bool((np.abs(replies.updates @ change) > 0.999 * lengths * norm(change)).any())


def _scrambled(replies: Replies, size: float) -> bool:
    """Say whether the replies are huge and unrelated, as numbers are that were masked modulo a range."""
    sent, spread = replies.sent, replies.updates - replies.updates.mean(axis=0)
    scale = max(norm(replies.start), norm(replies.end))
    whole = np.allclose(sent, sent.round(), rtol=2**-22, atol=0) and (replies.end % 1).any()
    quantised = whole and len(replies.entries) > 2 and norm(sent, axis=1).min() > QUANTISED_SIZE * scale
    return bool(quantised or (size > SCRAMBLED_SIZE and norm(spread) > 0.25 * norm(replies.updates)))


def _two_camps(updates: np.ndarray) -> bool:
    """Say whether the updates all lie along one line, as those of two opposed groups do."""
    strengths = np.linalg.svd(updates - updates.mean(axis=0), compute_uv=False) ** 2
    return bool(strengths[0] > 0.9 * strengths.sum())


def _kurtosis(updates: np.ndarray) -> float:
    return float(np.median((updates**4).mean(axis=1) / (updates**2).mean(axis=1) ** 2))
