"""The minibatches of a client's local training."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from flce.training.settings import Training


_FEW_ROWS, _ROUNDS_AHEAD = 512, 16


@dataclass(frozen=True, eq=False)
class Batches:
    """One client's steps in one round: step s trains on rows `order[bounds[s]:bounds[s + 1]]`.

    Both arrays are int64, may be shared, and must not be changed.
    """

    order: np.ndarray
    bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.order[start:stop] for start, stop in pairwise(self.bounds))


def shuffled_batches(n_rows: int, round_number: int, training: "Training") -> Batches:
    """Shuffle a client's rows anew for each local epoch; an epoch's last batch may be short.

    The order depends on (seed, round, epoch, row count) alone, so all coalitions that hold the client
    share its minibatches, and a utility cannot depend on what else is trained beside it.
    """
    seed, epochs, batch_size = training.seed, training.local_epochs, training.batch_size
    if n_rows * epochs > _FEW_ROWS:
        return _shuffle(n_rows, range(round_number, round_number + 1), seed, epochs, batch_size)[0]
    # Between two rounds the CPU's caches go cold, which makes a small shuffle several times slower.
    place = (round_number - 1) % _ROUNDS_AHEAD
    numbers = range(round_number - place, round_number - place + _ROUNDS_AHEAD)
    return _shuffle_ahead(n_rows, numbers, seed, epochs, batch_size)[place]


def _shuffle(n_rows: int, round_numbers: range, seed: int, epochs: int, batch_size: int) -> list[Batches]:
    def order(number: int, epoch: int) -> np.ndarray:
        return np.random.default_rng(np.array([seed, number, epoch, n_rows], np.uint32)).permutation(n_rows)

    starts = np.arange(0, n_rows, min(batch_size, n_rows)) + n_rows * np.arange(epochs)[:, None]
    bounds = np.append(starts, n_rows * epochs)
    return [Batches(np.concatenate([order(n, e) for e in range(epochs)]), bounds) for n in round_numbers]


_shuffle_ahead = lru_cache(maxsize=512)(_shuffle)
