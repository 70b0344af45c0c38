import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flce.pipelines.studies.statistics import differences, geometric_mean, mean, median


def test_the_centres_and_intervals_of_small_samples():
    assert mean(np.array([1.0, 2, 3])) == pytest.approx((2, 2 - 2.484, 2 + 2.484), abs=1e-3)
    assert geometric_mean(np.array([1.0, 100]))[0] == pytest.approx(10)
    assert median(np.array([np.inf, *range(9, 0, -1)])) == (5.5, 2, 9)


def test_too_few_seeds_give_no_interval():
    assert np.isnan(mean(np.ones(1))[1:]).all()
    assert np.isnan(median(np.arange(5.0))[1:]).all()


@given(st.integers(6, 200))
def test_the_medians_interval_is_the_narrowest_that_covers_95_percent(n):
    _, low, high = median(np.arange(n, dtype=float))
    assert low + high == n - 1
    assert 2 * stats.binom.cdf(low, n, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 1, n, 0.5)


def test_differences_are_paired_by_seed_and_skip_failed_cells():
    records = [
        (dataset, seed, variant, 10 * seed + extra)
        for dataset, gap in (("d", 1), ("e", 3))
        for seed in range(4)
        for variant, extra in (("a", 0), ("b", gap))
    ]
    rows = pd.DataFrame(records[:-1], columns=["dataset", "seed", "variant", "area"])
    gaps = differences(rows, ["dataset"], "area").query("variant == 'b'")
    assert gaps[["dataset", "difference", "low", "high", "seeds"]].to_numpy().tolist() == [
        ["d", 1, 1, 1, 4],
        ["e", 3, 3, 3, 3],
        ["all", 2, 2, 2, 3],
    ]
