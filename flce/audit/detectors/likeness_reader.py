"""Measuring how much each update resembles another, or the last global step. `likeness.py` judges that."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flce.audit.detectors.likeness import MOST_CLIENTS, STEP, Likeness
from flce.rounds.history import History, Round

# The gap between two directions is 1 − cosine.
SAME_GAP = 1e-5
"""Directions this close are equal but for rounding."""
CLOSE_GAP = 0.001
CLOSER_THAN_USUAL = 10.0
"""A gap above SAME_GAP must also be this many times smaller than the usual gap to that source."""
LEANING_COSINE = 0.3
LEAST_PAIRS_OF_ROUNDS = 4
LEAST_PARAMETERS = 20
"""In a smaller model, honest updates can coincide."""
MOST_PARAMETERS = 2**16
"""A larger model is compared on a sample of this many."""


class LikenessReader:
    """Holds two rounds of directions, and a few sums for each pair of a client and a source."""

    def __init__(self, history: History, n_parameters: int) -> None:
        self._history, self._n = history, len(history.clients)
        self._order = [history.clients.index(client) for client in sorted(history.clients)]
        self._size = min(n_parameters, MOST_PARAMETERS)
        # The sample depends on the updates themselves, so a client cannot know it while it sends them.
        rng = np.random.default_rng(list(history.digest.encode()))
        self._sample = np.sort(rng.choice(n_parameters, self._size, replace=False, shuffle=False))
        self._sources = np.append(np.arange(self._n if self._n <= MOST_CLIENTS else 0), STEP)
        shape = (self._n, len(self._sources))
        # These three have a layer for the sources of the same round, and one for those of the round before.
        self._matched, self._compared, self._matched_cosines = np.zeros((3, 2, *shape))
        self._cosines, self._structure, self._pairs_of_rounds = np.zeros((3, *shape))
        self._step = torch.zeros(1, self._size)
        self._before = torch.zeros(self._n + 1, self._size)
        self._cosines_before = np.full(shape, np.nan)

    def read(self, round_: Round) -> None:
        if self._size < LEAST_PARAMETERS:
            return
        now = torch.cat([self._directions(round_.updates)[self._order], self._step])
        before, share = self._before, round_.weights[self._order] / max(round_.weights.sum(), 1e-30)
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

        # With u an update, v a source and c their cosine, the rest is u − c v. The product of this round's
        # rest and the last one's expands into four cosines.
        earlier = self._cosines_before
        product = (
            own_last[:-1, None]
            - earlier * delayed
            - cosines * self._compare(before, now)
            + cosines * earlier * own_last[self._sources]
        )
        squares = (1 - cosines**2) * (1 - earlier**2)
        measured = squares > SAME_GAP**1.5
        measured[share > 0.5, STEP] = False  # The step holds its last update, and the rest is its noise.
        self._structure[measured] += self._size * product[measured] ** 2 / squares[measured]
        self._pairs_of_rounds += measured
        self._before, self._cosines_before = now, cosines
        self._step = self._directions((round_.end - round_.start)[None])

    def result(self) -> Likeness:
        """Return the measures, with the clients in the order of their names."""
        clients, n_sources = np.arange(self._n), len(self._sources)
        shares = (self._matched_cosines / self._compared.clip(min=2)).transpose(1, 0, 2)
        delay, source = np.divmod(shares.reshape(self._n, -1).argmax(axis=1), n_sources)
        matched, compared, total = (
            sums[delay, clients, source] for sums in (self._matched, self._compared, self._matched_cosines)
        )
        usual = _mean(self._cosines[:, :-1].sum(axis=1), self._compared[0, :, :-1].sum(axis=1))
        cosines = _mean(self._cosines, self._compared[0])
        structure = _mean(self._structure, self._pairs_of_rounds, LEAST_PAIRS_OF_ROUNDS)
        leaning = np.where(cosines >= LEANING_COSINE, structure, np.nan)
        base = np.nan_to_num(leaning, nan=np.inf).argmin(axis=1)
        return Likeness(
            *(self._sources[source], delay, matched, compared, _mean(total, matched), usual),
            *(self._sources[base], cosines[clients, base], leaning[clients, base]),
            np.fmin.reduce(structure, axis=1),
        )

    def _directions(self, vectors: Tensor) -> Tensor:
        return functional.normalize(self._history.trainable(vectors)[:, self._sample].cpu(), eps=1e-30)

    def _compare(self, updates: Tensor, sources: Tensor) -> np.ndarray:
        """Return the cosines (clients, sources); NaN for a client with itself, and for a zero vector."""
        updates, sources = updates[:-1], sources[self._sources]
        cosines = (updates @ sources.T).numpy().astype(float)
        cosines[~updates.any(dim=1).numpy()] = cosines[:, ~sources.any(dim=1).numpy()] = np.nan
        np.fill_diagonal(cosines[:, :-1], np.nan)
        return cosines


def _matches(cosines: np.ndarray) -> np.ndarray:
    """Where all clients have much the same rows and no minibatch noise, all gaps are small."""
    gaps = 1 - cosines
    ranked, counts = np.sort(gaps, axis=0), np.isfinite(gaps).sum(axis=0)
    usual = ranked[counts // 2, np.arange(gaps.shape[1])]
    return gaps <= np.clip(usual / CLOSER_THAN_USUAL, SAME_GAP, CLOSE_GAP)


def _mean(sums: np.ndarray, counts: np.ndarray, least: int = 1) -> np.ndarray:
    return sums / np.where(counts >= least, counts, np.nan)
