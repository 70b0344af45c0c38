"""Intervals and ties for the share of a pot that each method misallocates."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from flce.core.valuation import Valuation
from flce.pipelines.comparison.entries import MethodEntry, Standing, values_of
from flce.valuing.quality import misallocated
from flce.valuing.uncertainty.averaging import possible_ranks, tied_with

DRAWS = 2_000
ROUNDING = 1e-9


def find_standings(
    methods: Sequence[MethodEntry], controls: Sequence[MethodEntry], reference: Valuation
) -> dict[str, Standing]:
    """Redraw the test rows and the seeds, alike for every entry and the reference, and score again.

    Two entries are tied unless one misallocates less in 97.5% of the draws.
    """
    entries, rng = [*methods, *controls], np.random.default_rng(0)
    truth = _redrawn(reference)
    draws = np.array([_misallocated_draws(entry, truth, rng) for entry in entries])
    is_better = np.array([(own < draws - ROUNDING).mean(axis=1) >= 0.975 for own in draws])
    names = [entry.method for entry in entries]
    ranks = dict(zip(names, possible_ranks(is_better[: len(methods), : len(methods)]), strict=False))
    intervals = np.quantile(draws, [0.025, 0.975], axis=1).clip(0, 1).T.tolist()
    ties = tied_with(names, is_better)
    return {
        name: Standing((low, high), ranks.get(name), ties[name])
        for name, (low, high) in zip(names, intervals, strict=True)
    }


def _misallocated_draws(entry: MethodEntry, truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    draws = np.mean([misallocated(_redrawn(attempt.valuation), truth) for attempt in entry.attempts], axis=0)
    # The figures already hold one draw of the noise. A second adds distance, so keep only its spread.
    draws += entry.scores["misallocated"] - np.median(draws)
    if len(by_seed := [attempt.scores["misallocated"] for attempt in entry.attempts]) > 1:
        draws += stats.sem(by_seed) * rng.standard_t(len(by_seed) - 1, DRAWS)
    return np.asarray(draws)


def _redrawn(valuation: Valuation) -> np.ndarray:
    """Return contributions (draws, clients) under other test rows and, with repeats, other training seeds."""
    record, values = valuation.record, np.tile(values_of(valuation), (DRAWS, 1))
    if record.test_noise:
        deviations = record.test_noise.deviations[:-1]
        values += np.random.default_rng(1).normal(size=(deviations.shape[1], DRAWS)).T @ deviations.T
    if (repeats := record.by_repeat) is not None:
        spread = (repeats - repeats.mean(axis=0)) / np.sqrt(len(repeats) * (len(repeats) - 1))
        values += np.random.default_rng(2).normal(size=(len(repeats), DRAWS)).T @ spread
    return values
