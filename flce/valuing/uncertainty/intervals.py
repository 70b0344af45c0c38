"""One interval for each contribution, rank and share, from every source of noise that was measured."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from flce.core.shares import pot_shares
from flce.core.valuation import ROUNDING, Uncertainty, Valuation
from flce.valuing.uncertainty.averaging import distinct_pairs, possible_ranks, stated_margins, tied_with
from flce.valuing.uncertainty.sentences import describe_uncertainty

MOST_RANKED = 1_000
"""More clients than this get no ranges of ranks: there are too many pairs."""
MOST_TIES = 200
"""The same for the lists of who cannot be told apart."""
_NORMAL = float(ndtri(0.975))
log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class _Noise:
    """One source's noise in the contributions and, in a last row, in the federation's gain."""

    shared: np.ndarray
    """(clients + 1, any): deviations, whose products add up to the covariances."""
    own: np.ndarray
    """(clients + 1,): a further 95% margin, taken to be independent between clients."""
    degrees: int

    @property
    def margins(self) -> np.ndarray:
        shared = stdtrit(self.degrees, 0.975) * np.linalg.norm(self.shared, axis=1)
        return np.asarray(np.hypot(shared, self.own))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return normal errors (count, clients + 1) with these margins."""
        # NumPy keeps its uniform numbers the same between versions, and verification repeats these draws.
        first, second = (ndtri(rng.uniform(1e-9, 1 - 1e-9, (count, k))) for k in self.shared.shape[::-1])
        return np.asarray(stdtrit(self.degrees, 0.975) * first @ self.shared.T + second * self.own) / _NORMAL


def warn_of_missing_details(valuation: Valuation) -> None:
    """Say why a valuation lacks what its user may expect, where its `uncertainty` cannot."""
    if not valuation.uncertainty and (reason := valuation.diagnostics.get("why_no_test_noise")):
        log.warning("There are no intervals for the choice of test rows. %s", reason)
    if valuation.test_set and valuation.test_set["explain_by"] and not valuation.slices:
        log.warning(
            "--explain-by has no effect: parts add up only under a linear method, such as shapley, and a "
            "metric that is built in or a mean over rows."
        )


def with_uncertainty(valuation: Valuation) -> Valuation:
    """Widen the intervals of a valuation, or of an average over repeats, by the test rows' noise."""
    noises = _noises(valuation)
    if not noises:
        return valuation
    clients, values = list(valuation.contributions), np.array(list(valuation.contributions.values()))
    centres = np.append(values, valuation.grand_utility - valuation.empty_utility)
    margins = np.linalg.norm([noise.margins for noise in noises.values()], axis=0)
    bounds = np.column_stack([centres - margins, centres + margins]).tolist()

    rng, n_draws = np.random.default_rng(0), 4_000 if len(clients) <= MOST_RANKED else 400
    errors = {name: noise.draw(n_draws, rng) for name, noise in noises.items()}
    shares = _share_intervals(centres, np.sum(list(errors.values()), axis=0))
    counted = {name: _precision(_share_intervals(centres, draws)) for name, draws in errors.items()}
    if len(counted) == 1:
        counted = dict.fromkeys(counted, _precision(shares))
    above = _above(values, list(noises.values())) if len(clients) <= MOST_RANKED else None
    uncertainty = Uncertainty(
        counted=counted,
        left_out=valuation.unmeasured_noise(),
        largest=max(noises, key=lambda name: (counted[name], noises[name].margins[:-1].max())),
        precision=_precision(shares),
        shares=dict(zip(clients, shares.tolist(), strict=True)),
        gain=bounds[-1] if margins[-1] > 0 else None,
        ties={} if above is None or len(clients) > MOST_TIES else tied_with(clients, above),
        summary=[],
        warnings=[],
    )
    return replace(
        valuation,
        intervals=dict(zip(clients, map(tuple, bounds), strict=False)),
        ranks=None if above is None else dict(zip(clients, possible_ranks(above), strict=True)),
        uncertainty=describe_uncertainty(valuation, uncertainty),
    )


def _noises(valuation: Valuation) -> dict[str, _Noise]:
    """Return the sources that were measured. The valuation's own intervals hold all but the test rows."""
    record, n = valuation.record, len(valuation.contributions)
    nothing, noises = np.zeros((n + 1, 0)), {}
    stated = np.append(stated_margins(valuation), 0)
    if record.test_noise:
        noises["test_rows"] = _Noise(record.test_noise.deviations, np.zeros(n + 1), record.test_noise.degrees)
    if record.by_repeat is None:
        return noises | ({"sampling": _Noise(nothing, stated, 1)} if stated.any() else {})

    repeats = len(record.by_repeat)
    gains = record.gain_by_repeat if record.gain_by_repeat is not None else np.zeros(repeats)
    values = np.column_stack([record.by_repeat, gains])
    deviations = (values - values.mean(axis=0)).T / np.sqrt(repeats * (repeats - 1))
    spread = _Noise(deviations, 0 * stated, repeats - 1)
    # The spread over repeats holds the sampler's error as well as the seed's. Tell the two apart.
    sampled = 0 if record.sampling_margins is None else np.append(record.sampling_margins, 0)
    sampling = np.minimum(sampled, stated)
    rest = np.sqrt(np.maximum(np.maximum(stated, spread.margins) ** 2 - sampling**2, 0))
    kept = np.divide(np.minimum(rest, spread.margins), spread.margins, out=0 * rest, where=spread.margins > 0)
    own = np.sqrt(np.maximum(rest**2 - spread.margins**2, 0))
    noises["seeds"] = _Noise(spread.shared * kept[:, None], own, repeats - 1)
    return noises | ({"sampling": _Noise(nothing, sampling, 1)} if sampling.any() else {})


def _share_intervals(centres: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return (clients, 2), by dividing a pot for each draw as payouts do: nothing without a gain."""
    draws = np.vstack([centres, centres + errors])
    shares = pot_shares(draws[:, :-1], draws[:, -1:] > ROUNDING * np.abs(centres).max())
    low, high = np.quantile(shares[1:], [0.025, 0.975], axis=0)
    return np.column_stack([np.minimum(low, shares[0]), np.maximum(high, shares[0])])


def _precision(shares: np.ndarray) -> float:
    return float(50 * np.ptp(shares, axis=1).max())


def _above(values: np.ndarray, noises: list[_Noise]) -> np.ndarray:
    """Return [i, j]: whether client i is clearly above j. Degrees of freedom are Satterthwaite's."""
    first, second = np.triu_indices(len(values), k=1)
    variance = np.full(len(first), (ROUNDING * np.abs(values).max()) ** 2 + 1e-300)
    fourth = np.zeros(len(first))
    for noise in noises:
        products = noise.shared @ noise.shared.T
        shared = np.maximum(
            products[first, first] + products[second, second] - 2 * products[first, second], 0
        )
        variance += shared + (noise.own[first] ** 2 + noise.own[second] ** 2) / _NORMAL**2
        fourth = np.hypot(fourth, shared / np.sqrt(noise.degrees))
    gaps, degrees = values[first] - values[second], 1 / np.maximum(fourth / variance, 1e-3) ** 2
    return distinct_pairs(len(values), gaps, 2 * stdtr(degrees, -np.abs(gaps) / np.sqrt(variance)))
