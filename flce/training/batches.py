"""The minibatches of a client's local training."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from flce.training.settings import Training


_FEW_ROWS, _ROUNDS_AHEAD = 512, 16


class Batches:
    """One client's steps in one round: step s trains on rows `order[bounds[s]:bounds[s + 1]]`.

    Both arrays are int64, may be shared, and must not be changed. An order that is given as a function is
    drawn by the thread that first needs it, while the others train.
    """

    def __init__(self, order: np.ndarray | Callable[[], np.ndarray], bounds: np.ndarray) -> None:
        self._order, self.bounds = order, bounds

    @property
    def order(self) -> np.ndarray:
        if callable(order := self._order):
            self._order = order = order()
        return order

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
        order = partial(_order, n_rows, round_number, seed, epochs)
        return Batches(order, _bounds(n_rows, epochs, batch_size))
    # Between two rounds the CPU's caches go cold, which makes a small shuffle several times slower.
    place = (round_number - 1) % _ROUNDS_AHEAD
    first = round_number - place
    ahead = range(first, min(first + _ROUNDS_AHEAD, max(training.rounds, round_number) + 1))
    return _shuffle_ahead(n_rows, ahead, seed, epochs, batch_size)[place]


@lru_cache(maxsize=512)
def _shuffle_ahead(n_rows: int, rounds: range, seed: int, epochs: int, batch_size: int) -> list[Batches]:
    bounds = _bounds(n_rows, epochs, batch_size)
    return [Batches(_order(n_rows, number, seed, epochs), bounds) for number in rounds]


def _order(n_rows: int, round_number: int, seed: int, epochs: int) -> np.ndarray:
    seeds = (np.array([seed, round_number, epoch, n_rows], np.uint32) for epoch in range(epochs))
    orders = [np.random.Generator(np.random.PCG64(words)).permutation(n_rows) for words in seeds]
    return np.concatenate(orders) if orders[1:] else orders[0]


def _bounds(n_rows: int, epochs: int, batch_size: int) -> np.ndarray:
    starts = np.arange(0, n_rows, min(batch_size, n_rows)) + n_rows * np.arange(epochs)[:, None]
    return np.append(starts, n_rows * epochs)
