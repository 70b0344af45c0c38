"""Updates that are copies of another client's, or echoes of the server's last step.

Each update is compared with its possible originals: the global step of the round before, and every other
update. It is taken for a copy if it has almost the same direction as one of them in most rounds, or if it
leans towards one and all the rest of it is random noise. The rest of an honest update is not: it comes from
the same rows in every round, and so lines up from one round to the next.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from flce.audit.detectors.detector import (
    Flag,
    FlagKind,
    UpdateDetector,
    directions,
    means,
    suspect,
    upper_quartile,
)

if TYPE_CHECKING:
    from torch import Tensor

    from flce.rounds.history import Round

COPIED_UPDATE = FlagKind("copied update", "sends the same updates as another client")
ECHOED_UPDATE = FlagKind("echoed update", "seems to send the server’s last step back")

# The gap between two directions is 1 − cosine.
SAME_GAP = 1e-5
"""Directions this close are equal but for rounding."""
CLOSE_GAP = 0.001
CLOSER_THAN_USUAL = 10.0
"""A gap above SAME_GAP must also be this many times smaller than the usual gap to that original."""
LEANING_COSINE = 0.3
LEAST_PAIRS_OF_ROUNDS = 4
LEAST_PARAMETERS = 20
"""In a smaller model, honest updates can coincide."""
MOST_PARAMETERS = 2**16
"""A larger model is compared on a sample of this many."""

# The rest of an update is noise if its structure is below NOISE_STRUCTURE, once a quarter of the clients
# reach PEER_STRUCTURE. Structure is the mean of d · cos² between rounds, which is 1 for noise.
NOISE_STRUCTURE = 2.5
PEER_STRUCTURE = 20.0
MOST_CLIENTS = 1_000
"""Among more clients, updates are compared with the global step alone."""
STEP = -1
"""Stands for the last global step, where an original is otherwise a client's position."""


class Resemblance(NamedTuple):
    """Each array has a number per client, which is NaN where it was not measured."""

    original: np.ndarray
    """The original whose direction it had in the largest share of rounds."""
    delay: np.ndarray
    """1 if it matched that client's update of the round before, else 0."""
    matched: np.ndarray
    compared: np.ndarray
    """The rounds in which it matched that original, and those in which it could have."""
    cosine: np.ndarray
    """Its mean cosine with that original in the rounds that matched."""
    usual: np.ndarray
    """Its mean cosine with the other clients' updates."""
    base: np.ndarray
    """Of the originals that it leans towards, the one that leaves the least structure in the rest."""
    base_cosine: np.ndarray
    rest: np.ndarray
    """The structure of that rest."""
    any_rest: np.ndarray
    """The least structure that any original leaves, whether it leans towards it or not."""


class CopiedUpdates(UpdateDetector[Resemblance]):
    """Holds two rounds of directions, and a few sums for each pair of a client and an original."""

    name = "copied and echoed updates"
    raises = (COPIED_UPDATE, ECHOED_UPDATE)
    cached_as = Resemblance
    version = 2

    def start(self, n_parameters: int) -> None:
        import torch

        self._n, self._size = len(self.clients), min(n_parameters, MOST_PARAMETERS)
        # The sample depends on the updates themselves, so a client cannot know it while it sends them.
        rng = np.random.default_rng(list(self.history.digest.encode()))
        self._sample = np.sort(rng.choice(n_parameters, self._size, replace=False, shuffle=False))
        self._originals = np.append(np.arange(self._n if self._n <= MOST_CLIENTS else 0), STEP)
        shape = (self._n, len(self._originals))
        # These three have a layer for the originals of the same round, and one for those of the round before.
        self._matched, self._compared, self._matched_cosines = np.zeros((3, 2, *shape))
        self._cosines, self._structure, self._pairs_of_rounds = np.zeros((3, *shape))
        self._beside_step = np.zeros((2, self._n))
        self._step = torch.zeros(1, self._size)
        self._before = torch.zeros(self._n + 1, self._size)
        self._cosines_before = np.full(shape, np.nan)

    def read(self, round_: Round, updates: Tensor) -> None:
        import torch

        if self._size < LEAST_PARAMETERS:
            return
        now = torch.cat([self._directions(updates), self._step])
        before, share = self._before, round_.weights / max(round_.weights.sum(), 1e-30)
        cosines, delayed = self._compare(now, now), self._compare(now, before)
        own_last = (now * before).sum(dim=1).numpy().astype(float)
        # A client that makes up most of the step resembles it as much as it resembles its own last update.
        is_own_step = (share > 0.5) & (4 * (1 - cosines[:, STEP]) + SAME_GAP > 1 - own_last[:-1])
        for delay, found in enumerate((cosines, delayed)):
            matched = _matches(found)
            matched[:, STEP] &= ~is_own_step & (delay == 0)
            self._matched[delay] += matched
            self._compared[delay] += np.isfinite(found)
            self._matched_cosines[delay] += np.where(matched, found, 0)
        self._cosines += np.nan_to_num(cosines)

        # With u an update, v an original and c their cosine, the rest is u − c v. The product of this round's
        # rest and the last one's expands into four cosines.
        earlier = self._cosines_before
        product = (
            own_last[:-1, None]
            - earlier * delayed
            - cosines * self._compare(before, now)
            + cosines * earlier * own_last[self._originals]
        )
        squares = (1 - cosines**2) * (1 - earlier**2)
        measured = squares > SAME_GAP**1.5
        measured[share > 0.5, STEP] = False  # The step holds its last update, and the rest is its noise.
        self._structure[measured] += self._size * product[measured] ** 2 / squares[measured]
        self._pairs_of_rounds += measured
        # The step holds a large client's own last update, which can cancel that product. But what an honest
        # update has beside the step also lines up with what the other updates have, and noise does not.
        own, others = cosines[:, STEP:], cosines[: len(self._originals) - 1, STEP]
        squares = (1 - own**2) * (1 - others**2)
        beside = (cosines[:, :STEP] - own * others) ** 2 / np.where(squares > SAME_GAP**1.5, squares, np.nan)
        self._beside_step += self._size * np.nansum(beside, axis=1), np.isfinite(beside).sum(axis=1)
        self._before, self._cosines_before = now, cosines
        self._step = self._directions(self.history.trainable(round_.end - round_.start)[None])

    def measure(self) -> Resemblance:
        clients, n_originals = np.arange(self._n), len(self._originals)
        shares = (self._matched_cosines / self._compared.clip(min=2)).transpose(1, 0, 2)
        delay, original = np.divmod(shares.reshape(self._n, -1).argmax(axis=1), n_originals)
        matched, compared, total = (
            sums[delay, clients, original] for sums in (self._matched, self._compared, self._matched_cosines)
        )
        usual = means(self._cosines[:, :-1].sum(axis=1), self._compared[0, :, :-1].sum(axis=1))
        cosines = means(self._cosines, self._compared[0])
        structure = means(self._structure, self._pairs_of_rounds, LEAST_PAIRS_OF_ROUNDS)
        leaning = np.where(cosines >= LEANING_COSINE, structure, np.nan)
        leaning[means(*self._beside_step) >= NOISE_STRUCTURE, STEP] = np.nan
        base = np.nan_to_num(leaning, nan=np.inf).argmin(axis=1)
        return Resemblance(
            *(self._originals[original], delay, matched, compared, means(total, matched), usual),
            *(self._originals[base], cosines[clients, base], leaning[clients, base]),
            np.fmin.reduce(structure, axis=1),
        )

    def judge(self, found: Resemblance) -> Iterator[Flag]:
        yield from self._same_direction(found)
        yield from self._only_noise_added(found)

    def note(self, found: Resemblance) -> Iterator[str]:
        if not found.compared.any():
            yield "Copied and echoed updates were not looked for: the model or the training is too small."
        elif len(self.clients) > MOST_CLIENTS:
            yield (
                "Each client’s updates were compared with the global model’s steps, but not with the other "
                f"clients’: that takes at most {MOST_CLIENTS:,} clients."
            )
        else:
            yield "Each client’s updates were compared with the others’, and with the global model’s steps."

    def _same_direction(self, found: Resemblance) -> Iterator[Flag]:
        for i in np.flatnonzero(found.matched > found.compared / 2):
            matched, rounds = found.matched[i], found.compared[i]
            cosine, usual = found.cosine[i], found.usual[i]
            kind, what = self._kind_and_original(found.original[i])
            if found.original[i] == STEP:
                ending = "Sending that back needs no data."
            elif found.delay[i]:
                what, ending = f"{what} of the round before", "It sent them second."
            else:
                ending = "The updates do not show who copied whom."
            others = f", against {usual:.2f} with the other clients’ on average" if np.isfinite(usual) else ""
            text = (
                f"In {matched:,.0f} of {rounds:,.0f} rounds its update had the same direction as {what}: "
                f"a cosine of {cosine:.4f}{others}. {ending}"
            )
            yield suspect(self.clients[i], kind, text, matched_rounds=matched, rounds=rounds, cosine=cosine)

    def _only_noise_added(self, found: Resemblance) -> Iterator[Flag]:
        peers = upper_quartile(found.any_rest)
        for i in np.flatnonzero((found.rest < NOISE_STRUCTURE) & (peers >= PEER_STRUCTURE)):
            original, cosine, rest = int(found.base[i]), found.base_cosine[i], found.rest[i]
            kind, what = self._kind_and_original(original)
            mutual = original != STEP and found.base[original] == i and found.rest[original] < NOISE_STRUCTURE
            text = (
                f"Its updates look like {what} plus random noise. Their cosine is {cosine:.2f}, and the rest "
                f"lines up from round to round only {rest:.1f} times as well as chance; a quarter of the "
                f"clients reach {peers:,.0f} times or more."
            ) + (" The updates do not show who copied whom." if mutual else "")
            yield suspect(self.clients[i], kind, text, cosine=cosine, structure=rest, peers=peers)

    def _kind_and_original(self, original: float) -> tuple[FlagKind, str]:
        """Return the kind of flag for resembling an original, and that original in words."""
        if original == STEP:
            return ECHOED_UPDATE, "the global model’s step of the round before"
        return COPIED_UPDATE, f"{self.clients[int(original)]}’s"

    def _directions(self, vectors: Tensor) -> Tensor:
        return directions(vectors[:, self._sample].cpu())

    def _compare(self, updates: Tensor, originals: Tensor) -> np.ndarray:
        """Return the cosines (clients, originals); NaN for a client with itself, and for a zero vector."""
        updates, originals = updates[:-1], originals[self._originals]
        cosines = (updates @ originals.T).numpy().astype(float)
        cosines[~updates.any(dim=1).numpy()] = cosines[:, ~originals.any(dim=1).numpy()] = np.nan
        np.fill_diagonal(cosines[:, :-1], np.nan)
        return cosines


def _matches(cosines: np.ndarray) -> np.ndarray:
    """Where all clients have much the same rows and no minibatch noise, all gaps are small."""
    gaps = 1 - cosines
    ranked, counts = np.sort(gaps, axis=0), np.isfinite(gaps).sum(axis=0)
    usual = ranked[counts // 2, np.arange(gaps.shape[1])]
    return gaps <= np.clip(usual / CLOSER_THAN_USUAL, SAME_GAP, CLOSE_GAP)
