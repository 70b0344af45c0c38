import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.testing.games import additive_game, table_game
from flce.valuing import quality


def test_removal_curves_of_an_additive_game():
    worth = np.array([2.0, 8.0, 1.0])
    best, worst = quality.removal_curves(additive_game(worth), worth, np.random.default_rng(0))
    assert (best.tolist(), worst.tolist()) == ([11, 3, 1], [11, 10, 8])
    assert best.mean() == 5


@given(st.integers(1, 5), st.integers(0, 1000))
def test_the_best_curves_are_the_best_of_all_orders(n, seed):
    table, rng = np.random.default_rng(seed).normal(size=2**n), np.random.default_rng(0)
    orders = itertools.permutations(range(n))
    areas = [quality.removal_curves(table_game(table), np.array(order), rng)[0].mean() for order in orders]
    lowest, highest = quality.best_removal_curves(table)
    assert (lowest.mean(), highest.mean()) == pytest.approx((min(areas), max(areas)))


def test_agreement_with_exact_values():
    exact = np.array([1.0, 2.0, 3.0])
    expected = {"rmse": (8 / 3) ** 0.5, "max_error": 2, "rank_correlation": -1}
    assert quality.agreement(exact[::-1], exact) == pytest.approx(expected)
    assert np.isnan(quality.agreement(np.ones(3), exact)["rank_correlation"])
