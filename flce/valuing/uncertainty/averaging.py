"""One valuation from several that differ in their seed alone."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from flce.core.valuation import Record, TestNoise, Valuation
from flce.data.name_order import slices_in_order

Figures = dict[str, dict[str, float]]


def average(runs: Sequence[Valuation]) -> Valuation:
    """Return the mean, with Student intervals over the runs.

    Each run has its own initial weights, batch orders and sampled coalitions, so the spread holds them all.
    It does not hold a fitted model's bias, which no averaging removes: such a method's own margin is added.
    """
    first, clients = runs[0], list(runs[0].contributions)
    if len(runs) == 1:
        return first
    values = np.array([list(run.contributions.values()) for run in runs])
    intervals, ranks = first.intervals, None
    if np.ptp(values, axis=0).any():  # Otherwise nothing was random, and there is no noise to report.
        bias = np.mean([_bias_margins(run) for run in runs], axis=0)
        intervals = dict(zip(clients, repeat_intervals(values, bias), strict=True))
        ranks = dict(zip(clients, rank_ranges(values, bias), strict=True))
    return replace(
        first,
        contributions=dict(zip(clients, values.mean(axis=0).tolist(), strict=True)),
        intervals=intervals,
        ranks=ranks,
        grand_utility=float(np.mean([run.grand_utility for run in runs])),
        empty_utility=float(np.mean([run.empty_utility for run in runs])),
        evaluations=sum(run.evaluations for run in runs),
        trained=sum(run.trained for run in runs),
        seconds=sum(run.seconds for run in runs),
        cold_seconds=sum(run.cold_seconds for run in runs),
        by_site=_mean_table([run.by_site for run in runs], adds_up=False),
        by_class=_mean_table([run.by_class for run in runs]),
        slices=slices_in_order(_mean_table([run.slices for run in runs])),
        diagnostics=_pool_diagnostics(runs),
        settings={**first.settings, "repeats": len(runs)},
        record=_pool_records(runs, values),
    )


def _mean_table(found: Sequence[Figures | None], *, adds_up: bool = True) -> Figures | None:
    """Some seeds' folds may lack a part. If the parts add up to the contribution, it is then 0."""
    tables = [table for table in found if table]
    if not tables or (adds_up and len(tables) < len(found)):
        return None
    means = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        parts = [table[name] for table in tables if name in table]
        count = len(tables if adds_up else parts)
        means[name] = {client: float(np.sum([part[client] for part in parts])) / count for client in parts[0]}
    return means


def _mean_noise(found: Sequence[TestNoise | None]) -> TestNoise | None:
    """Keep the noise that all seeds share. The rest differs by seed, and is counted in the seeds' spread."""
    noises = [noise for noise in found if noise]
    if len(noises) < len(found):
        return None
    deviations = np.array([noise.deviations for noise in noises])
    mean, variance = deviations.mean(axis=0), deviations.var(axis=0, ddof=1) / len(noises)
    for rows in (slice(-1), slice(-1, None)):  # The clients, and then the gain.
        mean[rows] *= np.sqrt(max(1 - variance[rows].sum() / ((mean[rows] ** 2).sum() or 1), 0))
    return TestNoise(mean, noises[0].degrees)


def stated_margins(run: Valuation) -> np.ndarray:
    """Return half the width of each client's interval, or zeros if there are none."""
    halves = [(high - low) / 2 for low, high in (run.intervals or {}).values()]
    return np.array(halves) if halves else np.zeros(len(run.contributions))


def _bias_margins(run: Valuation) -> np.ndarray:
    return stated_margins(run) * bool(run.diagnostics.get("fitted"))


def _sampling_margins(runs: Sequence[Valuation]) -> np.ndarray:
    averaged = np.linalg.norm([stated_margins(run) for run in runs], axis=0) / len(runs)
    return np.asarray(np.hypot(averaged, np.mean([_bias_margins(run) for run in runs], axis=0)))


def repeat_intervals(values: np.ndarray, bias: np.ndarray | float = 0.0) -> list[tuple[float, float]]:
    """Return each client's 95% interval, from values (repeats, clients) and a margin for their bias."""
    margin = np.hypot(stdtrit(len(values) - 1, 0.975) * _errors(values, np.abs(values).max()), bias)
    low, high = values.mean(axis=0) - margin, values.mean(axis=0) + margin
    return list(zip(low.tolist(), high.tolist(), strict=True))


def _errors(samples: np.ndarray, scale: float) -> np.ndarray:
    """Return each column's standard error.

    Scores are counts of test rows, so a few repeats can agree by chance. Such a column gets the least error
    of the others.
    """
    errors, rounding = samples.std(axis=0, ddof=1) / np.sqrt(len(samples)), 1e-12 * scale
    varying = errors[errors > rounding]
    return np.maximum(errors, varying.min() if len(varying) else rounding)


def mean_interval(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Student's 95% interval for the mean along the first axis, which holds two samples or more."""
    half = stdtrit(len(samples) - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(len(samples))
    return samples.mean(axis=0) - half, samples.mean(axis=0) + half


def rank_ranges(values: np.ndarray, bias: np.ndarray | None = None) -> list[tuple[int, int]]:
    """Return each client's best and worst possible rank, from values (repeats, clients).

    Two clients are distinct if a paired t-test says so, at 5% over all pairs together (Holm, 1979).
    """
    repeats, n = values.shape
    first, second = np.triu_indices(n, k=1)
    gaps = values[:, first] - values[:, second]
    error = _errors(gaps, np.abs(values).max())
    if bias is not None:
        error = np.hypot(error, np.hypot(bias[first], bias[second]) / ndtri(0.975))
    p = 2 * stdtr(repeats - 1, -np.abs(gaps.mean(axis=0)) / error)
    return possible_ranks(distinct_pairs(n, gaps.mean(axis=0), p))


def possible_ranks(above: np.ndarray) -> list[tuple[int, int]]:
    """Return each client's best and worst rank, from who is clearly above whom."""
    return list(zip((1 + above.sum(axis=0)).tolist(), (len(above) - above.sum(axis=1)).tolist(), strict=True))


def tied_with(names: Sequence[str], above: np.ndarray) -> dict[str, list[str]]:
    """Return, for each name, the others that are neither clearly above it nor clearly below it."""
    tied = ~(above | above.T | np.eye(len(names), dtype=bool))
    return {name: list(compress(names, row)) for name, row in zip(names, tied, strict=True)}


def distinct_pairs(n_clients: int, gaps: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Return [i, j]: whether i is clearly above j, from the gap and p-value of each pair i < j."""
    first, second = np.triu_indices(n_clients, k=1)
    order = np.argsort(p)
    distinct = order[np.logical_and.accumulate(p[order] <= 0.05 / np.arange(len(p), 0, -1))]
    above = np.zeros((n_clients, n_clients), dtype=bool)
    above[first[distinct], second[distinct]] = gaps[distinct] > 0
    above[second[distinct], first[distinct]] = gaps[distinct] < 0
    return above


def _pool_diagnostics(runs: Sequence[Valuation]) -> dict[str, object]:
    """Keep what all runs agree on, average the numbers that differ, and list anything else run by run."""
    pooled: dict[str, object] = {}
    for name in dict.fromkeys(name for run in runs for name in run.diagnostics):
        values = [run.diagnostics.get(name) for run in runs]
        if all(value == values[0] for value in values):
            pooled[name] = values[0]
        elif all(type(value) in (int, float) for value in values):
            pooled[name] = float(np.mean(np.array(values)))
        else:
            pooled[name] = values
    return pooled


def _pool_records(runs: Sequence[Valuation], values: np.ndarray) -> Record:
    records = [run.record for run in runs]
    first = records[0]
    columns = {name: np.concatenate([record.columns[name] for record in records]) for name in first.columns}
    columns["repeat"] = np.repeat(np.arange(len(records)), [len(record.coalitions) for record in records])
    return replace(
        first,
        coalitions=np.concatenate([record.coalitions for record in records]),
        columns=columns,
        curve={name: np.mean([r.curve[name] for r in records], axis=0).tolist() for name in first.curve},
        by_round=None if first.by_round is None else np.mean(np.array([r.by_round for r in records]), axis=0),
        by_repeat=values,
        test_noise=_mean_noise([record.test_noise for record in records]),
        gain_by_repeat=np.array([run.grand_utility - run.empty_utility for run in runs]),
        sampling_margins=_sampling_margins(runs),
    )
