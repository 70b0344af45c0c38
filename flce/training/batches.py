"""The minibatches of a client's local training."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flce.training.settings import Training


@dataclass(frozen=True, eq=False)
class Batches:
    """One client's steps in one round: step s trains on rows `order[bounds[s]:bounds[s + 1]]`."""

    order: np.ndarray
    bounds: np.ndarray

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.order[start:stop] for start, stop in pairwise(self.bounds))


def shuffled_batches(n_rows: int, round_number: int, training: Training) -> Batches:
    """Shuffle a client's rows anew for each local epoch; an epoch's last batch may be short.

    The order depends on (seed, round, epoch, row count) alone, so all coalitions that hold the client
    share its minibatches, and a utility cannot depend on what else is trained beside it.
    """
    epochs = range(training.local_epochs)
    orders = [
        np.random.default_rng([training.seed, round_number, e, n_rows]).permutation(n_rows) for e in epochs
    ]
    starts = [np.arange(e * n_rows, (e + 1) * n_rows, training.batch_size) for e in epochs]
    return Batches(np.concatenate(orders), np.concatenate([*starts, [n_rows * len(epochs)]]))
