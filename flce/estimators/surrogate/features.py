"""What a coalition holds, as a point in a space where the utility is smooth.

Averaging makes a coalition behave like a weighted mean of its members. So each client has a mass, a member's
weight is its share of the coalition's mass, and most features are weighted means of the members' traits.
"""

from dataclasses import dataclass

import numpy as np

from flce.core.game import Profiles

LABEL_AXES = 9
FEATURE_AXES = 2
SHAPE_FEATURES = 4
"""Log mass, log members, concentration and label imbalance. The traits' means follow them."""


@dataclass(frozen=True, eq=False)
class ClientTraits:
    """What is known of each client before any larger coalition is evaluated."""

    log_rows: np.ndarray
    """(clients,), centred; 0 without profiles."""
    labels: np.ndarray
    """(clients, classes): label shares; one class without profiles."""
    pooled: np.ndarray
    """(classes,): the label shares of all rows."""
    columns: np.ndarray
    """(clients, traits), centred, and scaled so that each kind of trait has unit spread."""
    kinds: np.ndarray
    """(features,): numbered from 0. Features of one kind share a length scale."""


def describe_clients(alone: np.ndarray, profiles: Profiles | None) -> ClientTraits:
    """Gather the clients' utilities alone and, if known, their rows, label mixes and mean features."""
    n = len(alone)
    rows = np.ones(n) if profiles is None else np.maximum(profiles.sizes, 1)
    labels = np.ones((n, 1)) if profiles is None else profiles.labels
    shares, log_rows = rows / rows.sum(), np.log(rows)
    kinds = [alone[:, None]]
    if profiles is not None:
        kinds += [
            log_rows[:, None],
            _principal(labels, shares, min(LABEL_AXES, labels.shape[1] - 1)),
            _principal(profiles.means, shares, FEATURE_AXES),
        ]
    widths = [1] * SHAPE_FEATURES + [kind.shape[1] for kind in kinds]
    columns = np.hstack([_standardised(kind) for kind in kinds])
    numbers = np.repeat(np.arange(len(widths)), widths)
    return ClientTraits(log_rows - log_rows.mean(), labels, shares @ labels, columns, numbers)


def _principal(rows: np.ndarray, shares: np.ndarray, count: int) -> np.ndarray:
    """Project on the directions in which clients differ most. Rounding drops those that are mere error."""
    centred = rows - shares @ rows
    _, _, axes = np.linalg.svd(np.sqrt(shares)[:, None] * centred, full_matrices=False)
    return np.round(centred @ axes[:count].T, 9)


def _standardised(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(axis=0)
    spread = np.sqrt(centred.var(axis=0).sum())
    return centred / spread if spread > 1e-9 * np.abs(columns).max(initial=0) else 0 * centred


class Features:
    """The features (coalitions, features) of non-empty coalitions, each of order 1 and roughly centred."""

    def __init__(self, coalitions: np.ndarray, traits: ClientTraits, log_mass: np.ndarray) -> None:
        n = coalitions.shape[1]
        self._traits = traits
        self._mass_unit = max(1.0, traits.log_rows.std())
        masses = coalitions * np.exp(log_mass)
        total = masses.sum(axis=1)
        self.weights = weights = masses / total[:, None]
        self._mix = weights @ traits.labels + 0.01
        # The Hellinger distance from the pooled label mix, which grows fastest as a class goes missing.
        self._gap = np.sqrt(self._mix) - np.sqrt(traits.pooled + 0.01)
        self._imbalance = np.sqrt((self._gap**2).sum(axis=1) + 1e-3)
        self.values = np.column_stack(
            [
                np.log(total / (n / 2)) / self._mass_unit,
                np.log(coalitions.sum(axis=1) / (n / 3)),
                2 * (weights**2).sum(axis=1) - 0.7,
                5 * self._imbalance - 0.5,
                weights @ traits.columns,
            ]
        )

    def pull_back(self, d_values: np.ndarray, d_weights: np.ndarray) -> np.ndarray:
        """Turn gradients by the values and the weights into the gradient by the clients' log masses."""
        d_total, _, d_concentration, d_imbalance = d_values[:, :SHAPE_FEATURES].T[..., None]
        d_means = d_values[:, SHAPE_FEATURES:]
        d_mix = 5 * d_imbalance * self._gap / (2 * np.sqrt(self._mix) * self._imbalance[:, None])
        d_weights = (
            d_weights
            + 4 * d_concentration * self.weights
            + d_mix @ self._traits.labels.T
            + d_means @ self._traits.columns.T
        )
        d_weights -= (d_weights * self.weights).sum(axis=1, keepdims=True)
        return (self.weights * (d_weights + d_total / self._mass_unit)).sum(axis=0)
