"""The surrogate's parts, each against a plain computation."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.estimators.surrogate import posterior as posterior_module
from flce.estimators.surrogate.design import most_informative
from flce.estimators.surrogate.explorer import even_stages
from flce.estimators.surrogate.features import describe_clients
from flce.estimators.surrogate.posterior import Posterior
from flce.estimators.surrogate.prior import Prior, covariance
from flce.estimators.surrogate.quadrature import bands, coarse_rule, shapley_weights
from flce.estimators.surrogate.strata import new_coalitions, size_weights
from flce.testing.games import airport_game
from tests.games import airport_shapley, random_game, saturating_game

N = 7
EVERY = np.random.default_rng(0).permutation(all_coalitions(N)[1:])
GAME = saturating_game(N)
UTILITIES = (GAME(EVERY) - 0.85) / 0.05


def prior(profiles=GAME.profiles):
    return Prior(describe_clients(GAME(np.eye(N, dtype=bool)), profiles))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(n=st.integers(2, 12), first=st.integers(0, 200), second=st.integers(0, 200))
def test_draws_are_new_distinct_proper_and_as_many_as_asked_for(n, first, second):
    rng, known = np.random.default_rng(0), np.zeros((0, n), dtype=bool)
    for count in (first, second):
        known = np.vstack([known, new_coalitions(known, count, size_weights(n), rng)])
    assert len(np.unique(known, axis=0)) == len(known) == min(first + second, 2**n - 2)
    assert (known.any(axis=1) & ~known.all(axis=1)).all()


@settings(derandomize=True, deadline=None)
@given(n=st.integers(3, 500), extra=st.integers(0, 100_000))
def test_there_are_two_to_six_batches_and_they_spend_the_budget(n, extra):
    stages = even_stages(n, 2 * n + extra)
    assert 2 <= len(stages) <= 6
    assert (stages[0] > n, stages[-1]) == (True, 2 * n + extra)


def test_whole_strata_give_the_exact_shapley_value():
    game = random_game(N, seed=1)
    rule = coarse_rule(N, np.random.default_rng(0))
    empty = game(np.zeros((1, N), dtype=bool))
    np.testing.assert_allclose(rule.weights @ (game(rule.coalitions) - empty), shapley(game), atol=1e-12)


def test_sampled_bands_are_exact_for_worths_plus_any_function_of_size():
    worth = np.random.default_rng(0).normal(size=40)
    rule = coarse_rule(40, np.random.default_rng(0))
    utilities = rule.coalitions @ worth + np.sqrt(rule.coalitions.sum(axis=1))
    np.testing.assert_allclose(rule.weights @ utilities, worth + math.sqrt(40) / 40, atol=1e-9)


def test_sampled_bands_err_by_as_much_as_they_say():
    costs, scores = np.linspace(1, 2, 30), []
    game = airport_game(costs)
    for seed in range(8):
        parts = [(band, game(band.coalitions)) for band in bands(30, 400, np.random.default_rng(seed))]
        error = sum(band.weights @ v for band, v in parts) - airport_shapley(costs)
        scores.append(error**2 / sum(band.variance(v) for band, v in parts))
    assert 0.6 < np.mean(scores) < 1.5


@pytest.mark.parametrize("profiles", [GAME.profiles, None])
def test_the_gradient_matches_finite_differences(profiles):
    process = prior(profiles)
    scores = np.random.default_rng(0).normal(0, 0.5, len(process._scores))

    def loss(at):
        return process.loss(at, EVERY[:30], UTILITIES[:30])

    numeric = [(loss(scores + h)[0] - loss(scores - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(scores))]
    np.testing.assert_allclose(loss(scores)[1], numeric, atol=1e-6)


def test_the_posterior_is_the_textbook_conditional_normal():
    process, seen = prior(), 40
    points = process(EVERY)
    joint = covariance(points, points) + np.diag(points.noise)
    smoother = np.linalg.solve(joint[:seen, :seen], joint[:seen, seen:]).T
    conditional = joint[seen:, seen:] - smoother @ joint[:seen, seen:]

    posterior = Posterior(process, EVERY[:seen], UTILITIES[:seen])
    mean, deviation = posterior.predict(EVERY[seen:])
    with_values, among = posterior.covariances(coarse_rule(N, np.random.default_rng(0)), EVERY[seen:])
    np.testing.assert_allclose(mean, smoother @ UTILITIES[:seen], atol=1e-4)
    np.testing.assert_allclose(posterior.mean(EVERY[seen:]), mean, atol=1e-9)
    np.testing.assert_allclose(deviation**2, conditional.diagonal(), atol=1e-5)
    np.testing.assert_allclose(among, conditional, atol=1e-5)
    np.testing.assert_allclose(with_values, shapley_weights(EVERY[seen:]) @ conditional, atol=1e-6)


def test_the_jackknife_matches_leaving_each_coalition_out():
    process, seen = prior(), np.arange(25)
    posterior, weights = Posterior(process, EVERY[seen], UTILITIES[seen]), shapley_weights(EVERY[25:])
    without_one = [Posterior(process, EVERY[seen[seen != i]], UTILITIES[seen[seen != i]]) for i in seen]
    moves = np.array([weights @ (p.mean(EVERY[25:]) - posterior.mean(EVERY[25:])) for p in without_one])
    _, jackknife, _ = posterior.shapley_variances(coarse_rule(N, np.random.default_rng(0)))
    np.testing.assert_allclose(jackknife, (moves**2).sum(axis=0), rtol=1e-3)


def test_beyond_the_anchors_it_is_the_textbook_sparse_process(monkeypatch):
    monkeypatch.setattr(posterior_module, "MOST_ANCHORS", 30)
    monkeypatch.setattr(posterior_module, "_CHUNK_ROWS", 16)
    points = prior()(EVERY)
    full = covariance(points, points)
    low_rank = full[:, :30] @ np.linalg.solve(full[:30, :30], full[:30])
    joint = low_rank + np.diag((full - low_rank).diagonal() + points.noise)
    expected = joint[100:, :100] @ np.linalg.solve(joint[:100, :100], UTILITIES[:100])
    sparse = Posterior(prior(), EVERY[:100], UTILITIES[:100])
    np.testing.assert_allclose(sparse.mean(EVERY[100:]), expected, atol=1e-4)


def test_each_pick_is_the_one_that_leaves_least_variance():
    rng = np.random.default_rng(0)
    root, weights = rng.normal(size=(12, 12)), rng.normal(size=(3, 12))
    among = root @ root.T + np.eye(12)

    def explained(rows):
        cross = weights @ among[:, rows]
        return np.trace(cross @ np.linalg.solve(among[np.ix_(rows, rows)], cross.T))

    expected = []
    for _ in range(6):
        expected.append(max(set(range(12)) - set(expected), key=lambda row: explained([*expected, row])))
    assert most_informative(weights @ among, among, 6) == expected
