"""VerFedSV (Fan et al., arXiv 2201.02658): what clients' columns did for one vertical training.

Client i holds features Xᵢ and weights wᵢ, and the model's output is b + Σᵢ Xᵢwᵢ. In step t, coalition S gains

    Uₜ(S) = loss(all outputs of step t − 1) − loss(the same, with only S's advanced to step t),

and its utility is Σₜ Uₜ(S). The Shapley value of that game is VerFedSV.

The paper trains on minibatches, and fills in the other rows' outputs by matrix completion. Here all rows are
at hand, so each step is one of gradient descent on all of them, from weights of zero. Nothing is random, and
two clients with the same columns get the same weights.
"""

from typing import Annotated

import numpy as np
from scipy import special

from flce.core.game import Game
from flce.core.options import Bounds
from flce.extensions.vertical.federation import VerticalFederation

CURVATURES = {"binary": 0.25, "multiclass": 0.5, "regression": 2.0}
"""The most that a row's loss can bend, as a function of its outputs."""
_NUMBERS_AT_ONCE = 2**20


def verfedsv(columns: VerticalFederation, *, steps: Annotated[int, Bounds(ge=1, le=10_000)] = 50) -> Game:
    """Return the game. Its unit is the training rows' log-loss, or for a regression their R²."""
    return _VerFedSV(columns, steps)


class _VerFedSV(Game):
    def __init__(self, federation: VerticalFederation, steps: int) -> None:
        # Sorted by name, the clients' outputs add up to the same last bit however they are listed.
        super().__init__(sorted(federation.names))
        self._task, self._targets = federation.task, federation.rows.targets
        held = federation.by_client(federation.rows)
        # Centred features cannot stand in for the bias, which belongs to nobody.
        self._features = [held[name].features - held[name].features.mean(axis=0) for name in self.clients]
        n_outputs = federation.joined.n_outputs
        self._wanted = np.eye(n_outputs)[self._targets] if n_outputs > 1 else self._targets[:, None]
        self._start = self._best_constant()
        self._steps = self._train(steps)
        self.affordable = int(np.clip(1e10 / (steps * self._wanted.size), 2**8, 2**16))

    def __call__(self, coalitions: np.ndarray) -> np.ndarray:
        utilities, outputs = np.zeros(len(coalitions)), np.tile(self._start, (len(self._targets), 1))
        size = max(1, _NUMBERS_AT_ONCE // outputs.size)
        for bias_change, weight_changes in self._steps:
            moves, before = self._moves(weight_changes), self._loss(outputs[None])
            for first in range(0, len(coalitions), size):
                advanced = outputs + np.tensordot(coalitions[first : first + size].astype(float), moves, 1)
                utilities[first : first + size] += before - self._loss(advanced)
            outputs += bias_change + moves.sum(axis=0)
        return np.where(coalitions.any(axis=1), utilities, 0.0)

    def _train(self, steps: int) -> list[tuple[np.ndarray, list[np.ndarray]]]:
        """Return each step's change of the bias, and of every client's weights."""
        rate = 1 / (CURVATURES[self._task] * self._largest_variance())
        outputs, changes = np.tile(self._start, (len(self._targets), 1)), []
        for _ in range(steps):
            descent = -rate * self._slopes(outputs) / len(outputs)
            single = descent.astype(np.float32)  # Or each product would copy the features as doubles.
            changes.append((descent.sum(axis=0), [features.T @ single for features in self._features]))
            outputs += changes[-1][0] + self._moves(changes[-1][1]).sum(axis=0)
        return changes

    def _moves(self, weight_changes: list[np.ndarray]) -> np.ndarray:
        """Return how far each client's outputs move in a step, as (clients, rows, outputs)."""
        pairs = zip(self._features, weight_changes, strict=True)
        return np.array([features @ change for features, change in pairs], dtype=float)

    def _largest_variance(self) -> float:
        """Return the features' variance in their widest direction, by power iteration; at least the bias's 1.

        With it, the learning rate is the usual 1 / L of gradient descent, and the loss falls in every step.
        """
        vector, length = np.random.default_rng(0).standard_normal(len(self._targets), np.float32), 1.0
        for _ in range(50):
            vector = np.sum([features @ (vector @ features) for features in self._features], axis=0)
            vector /= (length := float(np.linalg.norm(vector)) or 1.0)
        return max(1.0, length / len(vector))

    def _best_constant(self) -> np.ndarray:
        mean = self._wanted.mean(axis=0, dtype=float)
        if self._task == "regression":
            return np.asarray(mean)
        return np.asarray(special.logit(mean) if self._task == "binary" else np.log(np.maximum(mean, 1e-30)))

    def _slopes(self, outputs: np.ndarray) -> np.ndarray:
        """Return the gradient of each row's loss by its outputs."""
        if self._task == "regression":
            return np.asarray(2 * (outputs - self._wanted))
        shares = special.expit(outputs) if self._task == "binary" else special.softmax(outputs, axis=1)
        return np.asarray(shares - self._wanted)

    def _loss(self, outputs: np.ndarray) -> np.ndarray:
        """Return the mean loss of each model's outputs (models, rows, outputs). Targets are standardised."""
        if self._task == "regression":
            losses = np.square(outputs[..., 0] - self._targets)
        elif self._task == "binary":
            against = outputs[..., 0] * (1 - 2 * self._targets)
            losses = np.maximum(against, 0) + np.log(1 + np.exp(-np.abs(against)))
        else:
            of_target = outputs[:, np.arange(len(self._targets)), self._targets]
            losses = special.logsumexp(outputs, axis=2) - of_target
        return np.asarray(losses.mean(axis=1))
