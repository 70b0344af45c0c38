"""What `auto` does with more clients than the samplers' usual budget suits."""

import logging

import numpy as np
import pytest

import flce
from flce.audit.verify.contributions import check_contributions
from flce.core.game import BatchGame
from flce.estimators.surrogate.quadrature import bands
from flce.estimators.surrogate.strata import balanced_coalitions


def squared_sum(n):
    """Return the game v(S) = (Σ w)² with Σ w = 1, whose Shapley values are the weights w."""
    weights = np.random.default_rng(0).dirichlet(np.full(n, 5))
    return BatchGame([f"c{i:02}" for i in range(n)], lambda members: (members @ weights) ** 2), weights


def test_auto_stops_at_a_precision_and_says_how_far_it_might_go(caplog):
    game, weights = squared_sum(30)
    with caplog.at_level(logging.INFO, "flce"):
        valuation = flce.estimate(game)
    assert "from up to 2,048 coalitions" in caplog.text
    assert valuation.evaluations < 1_000
    assert valuation.diagnostics["precision_reached"]
    assert list(valuation.contributions.values()) == pytest.approx(weights, rel=0.1)
    assert [check.status for check in check_contributions(valuation, None)] == ["passed"]


def test_a_budget_that_is_given_is_spent():
    assert flce.estimate(squared_sum(30)[0], budget=300).evaluations == 300


@pytest.mark.parametrize("size", [2, 5, 18])
def test_balanced_coalitions_hold_every_client_equally_often(size):
    coalitions = balanced_coalitions(20, np.full(40, size), np.random.default_rng(0))
    assert set(coalitions.sum(axis=1)) == {size}
    assert set(coalitions.sum(axis=0)) == {2 * size}


def test_the_sparser_rule_for_very_many_clients_is_exact_on_an_additive_game(monkeypatch):
    monkeypatch.setattr("flce.estimators.surrogate.quadrature.MANY_CLIENTS", 50)
    rng = np.random.default_rng(0)
    worth = rng.normal(size=60)
    values = sum(band.weights @ (band.coalitions @ worth) for band in bands(60, 120, rng))
    np.testing.assert_allclose(values, worth, atol=1e-8)
