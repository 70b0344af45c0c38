"""SPACE(Avg): Shapley values from the classes' mean embeddings under the final model (Chen et al., 2023)."""

import numpy as np
from pydantic import PositiveFloat
from scipy.special import expit, softmax

from flce.core.game import BatchGame
from flce.estimators.rounds import Rounds
from flce.estimators.sampling.permutations import tmc_shapley
from flce.estimators.traits import method
from flce.utilities.chunked import in_chunks


@method(
    "space",
    description="the Shapley value of how closely a group’s typical row of each class resembles the test "
    "set’s, as the final model sees them",
    reads_rows=True,
    baseline=True,
)
def space(rounds: Rounds, rng: np.random.Generator, *, steepness: PositiveFloat = 10.0) -> np.ndarray:
    """Return the Shapley values of v(S) = sigmoid(steepness · (q(S) − q(N))), floored at 0. v(empty) is 0.

    q(S) is the mean over the test set's classes c of softmax_k cos(Q_c, P_Sk) at k = c, where Q and P_S are
    the mean embeddings of each class in the test set and in S's rows.
    """
    n = len(rounds.clients)
    for round_ in rounds:
        final = round_.end
    sums = rounds.class_sums(final)
    tested = np.flatnonzero(sums[-1].any(axis=1))

    def resemblance(coalitions: np.ndarray) -> np.ndarray:
        cosines = _unit(sums[-1]) @ _unit(np.tensordot(coalitions, sums[:-1], axes=1)).swapaxes(1, 2)
        return np.asarray(softmax(cosines, axis=2)[:, tested, tested].sum(axis=1) / max(1, len(tested)))

    everyone = resemblance(np.ones((1, n), dtype=bool))

    def utilities(coalitions: np.ndarray) -> np.ndarray:
        return np.asarray(expit(steepness * (resemblance(coalitions) - everyone)) * coalitions.any(axis=1))

    game = BatchGame(rounds.clients, in_chunks(utilities, sums[0].size))
    return tmc_shapley(game, rounds.budget(n), rng).values.clip(0)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30))
