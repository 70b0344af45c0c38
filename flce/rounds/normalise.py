"""A round's updates with all taken out that a client can inflate without better data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from flce.core.errors import InputError
from flce.rounds.history import DIVERGENCE_REMEDY, History, Round

if TYPE_CHECKING:
    from torch import Tensor

MOST_STRETCH = 10
"""An update is lengthened by at most this factor, so that one which is all but zero stays so."""
SAME_DIRECTION = 0.01
"""Two updates are copies if, as unit vectors, they lie this close. Honest clients that agree lie further."""
_FLOATS_AT_ONCE = 2**22


def normalised_steps(history: History, round_: Round) -> Tensor:
    """Return a step (clients, params) for each client of a round in which all are present.

    Each update is brought to the median length, whatever weight its client claims. The k clients that sent
    one direction get 1/k of it each, and all steps are divided by the count of distinct directions. Buffers,
    such as BatchNorm's statistics, take no step.

    The part along the global model's last step stays, though a client can send it without data: where
    training goes straight, it is all that honest clients send. Echoes are left to the flags.
    """
    updates = round_.updates.where(_learnt(history, round_.start), 0)
    products = products_in_round(history, round_, updates)
    return updates.mul_(updates.new_tensor(_factors(products))[:, None])


def products_in_round(history: History, round_: Round, updates: Tensor) -> np.ndarray:
    """As `finite_products`, with the round's own number in the message."""
    return finite_products(updates, f" of round {round_.number + history.first_round - 1}")


def finite_products(updates: Tensor, where: str = "") -> np.ndarray:
    """Return the updates' inner products, and refuse those of a training that diverged."""
    products = inner_products(updates)
    if not np.isfinite(products).all():
        raise InputError(f"An update{where} is not finite: training diverged. {DIVERGENCE_REMEDY}")
    return products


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
    least = 1 - SAME_DIRECTION**2 / 2
    if (np.abs(cosines) >= least).all():  # On one line, as with one parameter, to agree is not to copy.
        return np.ones(len(cosines))
    return np.asarray((cosines >= least).sum(axis=1))
