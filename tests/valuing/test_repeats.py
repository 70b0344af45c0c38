import numpy as np
import pytest

import flce
from flce.estimators.semivalues import shapley
from flce.testing.games import additive_game
from flce.valuing.uncertainty.averaging import mean_interval, rank_ranges, repeat_intervals
from tests.federations import make_federation
from tests.games import saturating_game


def test_repeats_are_the_mean_over_consecutive_seeds():
    settings = {"rounds": 2, "threads": 1, "utility": "log-loss"}
    runs = np.array(
        [flce.estimate(make_federation(), seed=s, **settings).to_frame().contribution for s in (5, 6, 7)]
    )
    valuation = flce.estimate(make_federation(), seed=5, repeats=3, **settings)
    frame = valuation.to_frame()
    np.testing.assert_allclose(frame.contribution, runs.mean(axis=0))
    by_seeds = 4.3027 * runs.std(axis=0, ddof=1) / 3**0.5  # Student's factors, for 2 and 19 degrees.
    by_test_rows = 2.0930 * np.linalg.norm(valuation.record.test_noise.deviations[:-1], axis=1)
    np.testing.assert_allclose(frame.high - frame.contribution, np.hypot(by_seeds, by_test_rows), 1e-4)
    assert (valuation.evaluations, valuation.trained, valuation.settings["repeats"]) == (21, 0, 3)
    assert valuation.utilities().groupby("repeat").size().tolist() == [8, 8, 8]


def test_repeats_of_something_fixed_give_no_interval():
    assert flce.estimate(additive_game([1, 2]), repeats=3).intervals is None


def test_intervals_cover_the_mean_95_times_in_100():
    low, high = mean_interval(np.random.default_rng(0).normal(size=(4, 10_000)))
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.01)


def test_ranks_part_only_the_clients_that_differ():
    rng = np.random.default_rng(0)
    shared_noise = 50 * rng.normal(size=(10, 1))
    assert rank_ranges([9, 5, 5, 0] + shared_noise + 0.1 * rng.normal(size=(10, 4))) == [
        (1, 1),
        (2, 3),
        (2, 3),
        (4, 4),
    ]


def test_equal_clients_are_seldom_told_apart():
    draws = np.random.default_rng(0).normal(size=(3000, 5, 6))
    assert np.mean([rank_ranges(values) != [(1, 6)] * 6 for values in draws]) < 0.06


def test_repeats_do_not_average_a_fitted_models_bias_away():
    game, covered = saturating_game(10), []
    for seed in range(0, 60, 10):
        frame = flce.estimate(game, method="subsampled-shapley", budget=150, repeats=10, seed=seed).to_frame()
        covered += [*((frame.low <= shapley(game)) & (shapley(game) <= frame.high))]
    assert np.mean(covered) >= 0.9


def test_repeats_that_agree_by_chance_are_not_taken_for_certainty():
    values = np.array([[0.5, 0.1, 0.4], [0.5, 0.3, 0.4]])
    np.testing.assert_allclose(repeat_intervals(values)[0], 0.5 + 1.2706 * np.array([-1, 1]), atol=1e-4)
    assert rank_ranges(values) == [(1, 3)] * 3
