import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from flce.pipelines.studies import attack
from flce.pipelines.studies.statistics import differences, geometric_mean, mean, median
from flce.pipelines.studies.study import find_studies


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


def test_the_mean_beside_a_median_leaves_out_and_counts_changes_from_zero():
    honest, attacked = [1, 1, 1, 0, 0], [0.5, 1, 4.5, 1, -1]
    rows = pd.DataFrame({"dataset": "d", "variant": list("aaaab"), "honest": honest, "attacked": attacked})
    study = find_studies(("robustness",))[0].model_copy(update={"vary": {}})
    a, b = attack.report(rows, study).tables["medians"].itertuples()
    assert (a.relative_change, a.mean, a.infinite) == (1.75, 1, 1)
    margin = 4.3027 * np.sqrt(4.75 / 3)
    assert (a.mean_low, a.mean_high) == pytest.approx((1 - margin, 1 + margin), rel=1e-4)
    assert np.isnan(b.mean) and b.infinite == 1
