"""Which of a coalition's members take part in a round."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flce.federated.draws import Draws
from flce.training.strategies import State, weighted_mean


class Uniform:
    """Draws round(fraction · members), at least one, without replacement. Subclasses change the odds."""

    def __init__(self, fraction: float, sizes: np.ndarray, draws: Draws) -> None:
        self.fraction = fraction
        self.sizes = sizes
        self.draws = draws

    def init(self, n_coalitions: int) -> State:
        """Return what each coalition's server remembers about its clients, on the CPU."""
        return ()

    def choose(self, coalitions: np.ndarray, state: State, number: int) -> np.ndarray:
        """Return the clients that take part, as (coalitions, clients).

        They race: each waits an exponential time whose rate is its odds, and the first to arrive are in
        (Efraimidis and Spirakis, 2006).
        """
        if self.fraction == 1:
            return coalitions
        places = np.maximum(1, np.floor(self.fraction * coalitions.sum(axis=1) + 0.5 + 1e-9))
        waits = np.full(coalitions.shape, np.inf)
        for rows, client, rng in self.draws.each(b"selection", coalitions, number):
            waits[rows, client] = rng.exponential()
        return self._race(waits, places, state).argsort(axis=1).argsort(axis=1) < places[:, None]

    def observe(self, state: State, updates: Tensor, weights: Tensor) -> State:
        """Return the state after a round's updates (coalitions, clients, params)."""
        return state

    def _race(self, waits: np.ndarray, places: np.ndarray, state: State) -> np.ndarray:
        """Turn waits of rate 1, which are infinite for non-members, into times of arrival."""
        return waits


class BySize(Uniform):
    """The odds are the clients' rows."""

    def _race(self, waits: np.ndarray, places: np.ndarray, state: State) -> np.ndarray:
        return waits / self.sizes


class ByContribution(Uniform):
    """The odds are a client's mean cosine with the others' combined direction, over its rounds so far.

    Like the cosine gradient of Xu et al. (2021), this needs no test set, so selection cannot leak it.
    """

    LEAST_ODDS = 0.05
    """A client with a bad start still gets another chance."""

    def init(self, n_coalitions: int) -> State:
        """Return each client's sum of cosines, and their number."""
        return torch.zeros(n_coalitions, len(self.sizes)), torch.zeros(n_coalitions, len(self.sizes))

    def observe(self, state: State, updates: Tensor, weights: Tensor) -> State:
        directions = functional.normalize(updates, dim=2)
        others = weighted_mean(directions, weights)[:, None] - weights[..., None] * directions
        cosines = (directions * functional.normalize(others, dim=2)).sum(dim=2).cpu()
        present = weights.cpu() > 0
        compared = present & (present.sum(dim=1, keepdim=True) > 1)
        return state[0] + cosines.nan_to_num(0) * compared, state[1] + compared

    def _race(self, waits: np.ndarray, places: np.ndarray, state: State) -> np.ndarray:
        total, count = state
        # A client that has never been compared gets the best odds there are.
        return waits / (total / count).nan_to_num(1).clamp(min=self.LEAST_ODDS).numpy()


class ByCluster(Uniform):
    """One client, drawn by size, from each cluster of similar latest updates (after Fraboni et al., 2021).

    Clients that have not sent an update yet go first.
    """

    WIDTH = 256
    """Updates are remembered as count sketches of this length, which keep cosines to about ±0.06."""

    def init(self, n_coalitions: int) -> State:
        """Return each client's latest direction, and whether it has one."""
        shape = (n_coalitions, len(self.sizes))
        return torch.zeros(*shape, self.WIDTH), torch.zeros(shape, dtype=torch.bool)

    def observe(self, state: State, updates: Tensor, weights: Tensor) -> State:
        n_params = updates.shape[2]
        signs = np.random.default_rng(0).choice([-1, 1], n_params)
        signed = functional.pad(updates * torch.as_tensor(signs).to(updates), (0, -n_params % self.WIDTH))
        sketches = functional.normalize(signed.unflatten(2, (-1, self.WIDTH)).sum(dim=2), dim=2).cpu()
        present = weights.cpu() > 0
        return sketches.nan_to_num(0).where(present[..., None], state[0]), state[1] | present

    def _race(self, waits: np.ndarray, places: np.ndarray, state: State) -> np.ndarray:
        members, seen = np.isfinite(waits), state[1].numpy()
        times = waits / self.sizes
        order = self.draws.order()  # Ties between merges must not be settled by the clients' positions.
        labels = np.empty(waits.shape, dtype=int)
        labels[:, order] = cluster(state[0].numpy()[:, order], seen[:, order], places)
        earliest = np.full(waits.shape, np.inf)
        np.minimum.at(earliest, (np.arange(len(waits))[:, None], labels), times)
        first = times == np.take_along_axis(earliest, labels, axis=1)
        return np.where(members & ~seen, -1 / times, np.where(first, times, np.inf))


def cluster(directions: np.ndarray, members: np.ndarray, n_clusters: np.ndarray) -> np.ndarray:
    """Label each coalition's members by average linkage on the cosines of unit vectors.

    Directions are (coalitions, clients, width), and all coalitions merge in step. A label is the position of
    one of the cluster's clients; non-members keep their own. Costs O(clients³) a coalition.
    """
    n = members.shape[1]
    labels = np.tile(np.arange(n), (len(members), 1))
    counts = members.astype(float)
    precise = directions.astype(float)
    cosines = (precise @ precise.transpose(0, 2, 1)).round(9)
    cosines[~(members[:, None] & members[..., None]) | np.eye(n, dtype=bool)] = -np.inf
    while len(rows := np.flatnonzero(np.count_nonzero(counts, axis=1) > n_clusters)):
        a, b = np.divmod(cosines[rows].reshape(len(rows), -1).argmax(axis=1), n)
        in_a, in_b = counts[rows, a, None], counts[rows, b, None]
        merged = (in_a * cosines[rows, a] + in_b * cosines[rows, b]) / (in_a + in_b)
        cosines[rows, a] = cosines[rows, :, a] = merged
        cosines[rows, b] = cosines[rows, :, b] = -np.inf
        counts[rows, a], counts[rows, b] = (in_a + in_b)[:, 0], 0
        labels[rows] = np.where(labels[rows] == b[:, None], a[:, None], labels[rows])
    return labels


SELECTIONS: dict[str, type[Uniform]] = {
    "uniform": Uniform,
    "size": BySize,
    "cluster": ByCluster,
    "contribution": ByContribution,
}
