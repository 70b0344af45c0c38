"""A round's updates with all taken out that a client can inflate without better data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.core.errors import InputError
from flce.training.history import History, Round

if TYPE_CHECKING:
    from torch import Tensor

MOST_STRETCH = 10
"""An update is lengthened by at most this factor, so that one which is all but zero stays so."""
SAME_DIRECTION = 1e-3
"""Two directions, as unit vectors, that lie this close are the same but for rounding."""
NEAR_COPY = 0.25
"""So are two that lie closer than this share of the median distance between different directions."""
_FLOATS_AT_ONCE = 2**22


class Leveller:
    """Levels one training's rounds, which it must be given in order."""

    def __init__(self) -> None:
        self._last_step: Tensor | None = None

    def __call__(self, history: History, round_: Round) -> Tensor:
        """Return a step (clients, params) for each client of a round in which all are present.

        Each update is brought to the median length, whatever weight its client claims. The k clients that
        sent one direction get 1/k of it each, and all steps are divided by the count of distinct directions.
        Then the part along the global model's last step goes, since any client can send that without data.
        Buffers, such as BatchNorm's statistics, take no step.
        """
        is_learnt = _learnt(history, round_.start)
        updates = round_.updates.where(is_learnt, 0)
        products = inner_products(updates)
        if not np.isfinite(products).all():
            raise InputError(
                f"An update of round {round_.number + history.first_round - 1} is not finite: training "
                "diverged. Lower the learning rate, or value the earlier rounds only with --rounds."
            )
        steps = updates.mul_(updates.new_tensor(_factors(products))[:, None])
        last_step = history.step_before if self._last_step is None else self._last_step
        self._last_step = round_.end - round_.start
        if last_step is not None:
            echo = last_step.nan_to_num(0, 0, 0).where(is_learnt, 0).double()
            if length := echo.norm():
                echo = (echo / length).to(steps)
                steps.addr_(steps @ echo, echo, alpha=-1)
        return steps


def inner_products(vectors: Tensor) -> np.ndarray:
    """Return ⟨vᵢ, vⱼ⟩ of vectors (n, params), summed in float64 over slices of the parameters."""
    parts = vectors.split(max(1, _FLOATS_AT_ONCE // len(vectors)), dim=1)
    return np.sum([(part.double() @ part.double().T).cpu().numpy() for part in parts], axis=0)


def _learnt(history: History, model: Tensor) -> Tensor:
    """Mark the entries of a flat model that are no buffers."""
    import torch  # A table of utilities is valued without it.

    is_learnt = torch.zeros_like(model, dtype=torch.bool)
    is_learnt[history.trainable(torch.arange(len(model), device=model.device))] = True
    return is_learnt


def _factors(products: np.ndarray) -> np.ndarray:
    """Return what to multiply each update by, from the updates' inner products."""
    lengths, factors = np.sqrt(products.diagonal()), np.zeros(len(products))
    sent = np.flatnonzero(lengths)
    if not len(sent):
        return factors
    lengths = lengths[sent]
    shares = 1 / _count_copies(products[np.ix_(sent, sent)] / np.outer(lengths, lengths))
    median = np.quantile(lengths, 0.5, weights=shares, method="inverted_cdf")
    factors[sent] = np.minimum(median / lengths, MOST_STRETCH) * shares / shares.sum()
    return factors


def _count_copies(cosines: np.ndarray) -> np.ndarray:
    """Return for each update how many, itself included, have its direction."""
    distances = np.sqrt((2 - 2 * cosines).clip(min=0))
    different = distances[distances > SAME_DIRECTION]
    near = max(SAME_DIRECTION, NEAR_COPY * float(np.median(different))) if len(different) else SAME_DIRECTION
    return np.asarray((distances <= near).sum(axis=1))
