"""A Gaussian process over coalitions, with parameters fitted by marginal likelihood.

    cov(S, T) = a(S) a(T) Matérn(‖z(S) − z(T)‖) + l(S) · l(T) + σ²(S) [S = T]

The Matérn order is 3/2. z holds the scaled features and weights. l holds a constant, membership and the
weights, for what is additive or a plain average. log a and log σ are linear in the features: utility is
flat and steady in some regions, steep and erratic in others.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # It imports `optimize`, which is slow, only on first use.
from scipy.linalg import LinAlgError, cho_factor, lapack

from flce.estimators.surrogate.features import ClientTraits, Features

LEAST_NOISE = 1e-5
"""Of the utilities' variance."""
_STEPS = 20
_BLOCK = 2**15
"""So many pairs stay in the CPU's cache through all the steps of the kernel."""


class Parameters(NamedTuple):
    power: np.ndarray
    """A client's mass is rows ** power * exp(offset)."""
    offsets: np.ndarray
    scales: np.ndarray
    """Log inverse length scales: one for each kind of feature, and the last for the weights."""
    amplitude: np.ndarray
    """The slopes of log a on the features, then its intercept."""
    noise: np.ndarray
    """The same for log σ."""
    linear: np.ndarray
    """The log deviations of the slopes on membership and on the weights."""


@dataclass(frozen=True, eq=False)
class Points:
    """Coalitions as the covariance sees them."""

    position: np.ndarray
    amplitude: np.ndarray
    linear: np.ndarray
    noise: np.ndarray
    """σ²."""

    @property
    def variance(self) -> np.ndarray:
        """Without the noise."""
        return self.amplitude**2 + (self.linear**2).sum(axis=1)

    @cached_property
    def factors(self) -> tuple[np.ndarray, np.ndarray]:
        """One set's first factor times the transpose of another's second gives their squared distances."""
        ones, squares = np.ones(len(self.position)), (self.position**2).sum(axis=1)
        first = np.column_stack([-2 * self.position, squares, ones])
        return first, np.column_stack([self.position, ones, squares])


def covariance(first: Points, second: Points) -> np.ndarray:
    """Return the covariances (first, second), without the noise."""
    result = _matern(first, second)
    result += first.linear @ second.linear.T
    return result


def summed_covariance(weights: np.ndarray, first: Points, second: Points) -> np.ndarray:
    """Return weights @ covariance(first, second), without forming the linear part for every pair."""
    return weights @ _matern(first, second) + weights @ first.linear @ second.linear.T


def _matern(first: Points, second: Points, decays: np.ndarray | None = None) -> np.ndarray:
    """Return a a' (1 + r) exp(−r). `decays` gets a a' exp(−r), which is −2 times its derivative by r²."""
    result, logs = first.factors[0] @ second.factors[1].T, np.log(second.amplitude)
    height = _BLOCK // len(logs) + 1
    for start in range(0, len(result), height):
        rows = slice(start, start + height)
        r = result[rows]
        np.sqrt(np.abs(r, out=r), out=r)
        decay = np.subtract(logs, r, out=None if decays is None else decays[rows])
        np.exp(decay, out=decay)
        decay *= first.amplitude[rows, None]
        r += 1
        r *= decay
    return result


class Prior:
    """The process for utilities of unit variance. `fit` continues from where the last fit stopped."""

    def __init__(self, traits: ClientTraits) -> None:
        self._traits = traits
        n, kinds = len(traits.log_rows), traits.kinds
        slopes, shared = np.zeros(len(kinds)), np.bincount(kinds)[kinds] ** -0.5
        # The parameters' own prior is normal. Without it, a few dozen coalitions would be overfitted.
        centre = Parameters(
            power=np.array([1.3]),  # More rows weigh more in the mean, and also take more steps.
            offsets=np.zeros(n),
            scales=np.zeros(kinds[-1] + 2),
            amplitude=np.append(slopes, 0),
            noise=np.append(slopes, -2),
            linear=np.array([-1.25, -1]),
        )
        spread = Parameters(
            power=np.array([0.5]),
            offsets=np.full(n, 0.15 if traits.log_rows.any() else 1.0),  # Unknown sizes must be learnt.
            scales=np.full(len(centre.scales), 1.5),
            amplitude=np.append(0.3 * shared, 0.75),
            noise=np.append(0.45 * shared, 1.2),
            linear=np.ones(2),
        )
        self._centre, self._spread = np.concatenate(centre), np.concatenate(spread)
        self._splits = np.cumsum([len(part) for part in centre])[:-1]
        self._scores = np.zeros(len(self._centre))

    def __call__(self, coalitions: np.ndarray) -> Points:
        return self._place(coalitions, self._parameters(self._scores))[0]

    def fit(self, coalitions: np.ndarray, utilities: np.ndarray) -> None:
        """Climb towards the most probable parameters, at rows³ a step."""
        self._scores = scipy.optimize.minimize(
            self.loss,
            self._scores,
            args=(coalitions, utilities),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-5, 5)] * len(self._scores),
            options={"maxfun": _STEPS, "maxcor": 20},
        ).x

    def loss(self, scores: np.ndarray, coalitions: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log posterior per row, and its gradient, for parameters as standard scores."""
        parameters = self._parameters(scores)
        points, features = self._place(coalitions, parameters)
        decay = np.empty((len(y), len(y)))
        smooth = _matern(points, points, decay)
        total = points.linear @ points.linear.T
        total += smooth
        total[np.diag_indices_from(total)] += points.noise
        try:
            factor, _ = cho_factor(total.T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:  # A trial step went too far: send the line search back.
            return 1e3, scores
        log_root = np.log(factor.diagonal()).sum()
        lower = np.tril(lapack.dpotri(factor, lower=True, overwrite_c=True)[0])
        inverse = lower + lower.T
        inverse[np.diag_indices_from(inverse)] /= 2
        alpha = inverse @ y
        loss = alpha @ y / 2 + log_root + scores @ scores / 2

        # d loss = ½ trace(pull · d covariance).
        pull = inverse
        pull -= np.outer(alpha, alpha)
        d_amplitude = np.einsum("ij,ij->i", pull, smooth)
        d_noise = pull.diagonal() * (points.noise - LEAST_NOISE)
        d_linear = pull @ points.linear
        decay *= pull
        d_position = decay @ points.position - decay.sum(axis=1)[:, None] * points.position

        n, kinds = coalitions.shape[1], self._traits.kinds
        width = len(kinds)
        scales = np.exp(parameters.scales)
        d_mass = features.pull_back(
            d_position[:, :width] * scales[kinds]
            + np.outer(d_amplitude, parameters.amplitude[:-1])
            + np.outer(d_noise, parameters.noise[:-1]),
            d_position[:, width:] * scales[-1] + d_linear[:, -n:] * np.exp(parameters.linear[1]),
        )
        d_scales = (d_position * points.position).sum(axis=0)
        gradient = Parameters(
            power=np.array([d_mass @ self._traits.log_rows]),
            offsets=d_mass,
            scales=np.append(np.bincount(kinds, d_scales[:width]), d_scales[width:].sum()),
            amplitude=np.append(d_amplitude @ features.values, d_amplitude.sum()),
            noise=np.append(d_noise @ features.values, d_noise.sum()),
            linear=(d_linear * points.linear).sum(axis=0)[1:].reshape(2, n).sum(axis=1),
        )
        return loss / len(y), (np.concatenate(gradient) * self._spread + scores) / len(y)

    def _parameters(self, scores: np.ndarray) -> Parameters:
        return Parameters(*np.split(self._centre + self._spread * scores, self._splits))

    def _place(self, coalitions: np.ndarray, parameters: Parameters) -> tuple[Points, Features]:
        traits, n = self._traits, coalitions.shape[1]
        features = Features(coalitions, traits, parameters.power * traits.log_rows + parameters.offsets)
        scales, slopes = np.exp(parameters.scales), np.exp(parameters.linear)
        values, weights = features.values, features.weights
        points = Points(
            position=np.hstack([values * scales[traits.kinds], weights * scales[-1]]),
            amplitude=np.exp(values @ parameters.amplitude[:-1] + parameters.amplitude[-1]),
            linear=np.column_stack(
                [np.ones(len(values)), (coalitions - 0.5) * slopes[0] / np.sqrt(n), weights * slopes[1]]
            ),
            noise=np.exp(2 * (values @ parameters.noise[:-1] + parameters.noise[-1])) + LEAST_NOISE,
        )
        return points, features
