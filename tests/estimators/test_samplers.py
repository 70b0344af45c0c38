import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.core.game import BatchGame
from flce.estimators.least_core import least_core
from flce.estimators.method import Method
from flce.estimators.sampling.guided import guided_shapley
from flce.estimators.sampling.intervals import stratified_mean
from flce.estimators.sampling.least_core import mc_least_core
from flce.estimators.sampling.permutations import marginals, most_prefixes, prefixes, tmc_shapley
from flce.estimators.sampling.structured import position_strata, structured_shapley
from flce.estimators.sampling.subsampled import subsampled_shapley
from flce.estimators.semivalues import shapley
from flce.games.metered import MeteredGame
from flce.testing.games import additive_game, airport_game, glove_game, names, table_game
from tests.games import airport_shapley, random_game, saturating_game

UNBIASED = [tmc_shapley, structured_shapley, guided_shapley]
SHAPLEY = [*UNBIASED, subsampled_shapley]


def run(sampler, game, budget, seed=0, **options):
    return sampler(MeteredGame(game, budget), budget, np.random.default_rng(seed), **options)


def rmse(estimates, truth):
    return np.sqrt(np.mean([(estimate.values - truth) ** 2 for estimate in estimates]))


@pytest.mark.parametrize(
    ("game", "budget"),
    [(glove_game(), 6), (random_game(5, 0), 14), (random_game(5, 1), 28), (saturating_game(8), 128)],
    ids=["glove", "below-a-block", "nearly-all", "saturating"],
)
@pytest.mark.parametrize("sampler", UNBIASED)
def test_unbiased_although_the_budget_decides_when_to_stop(sampler, game, budget):
    errors = np.array([run(sampler, game, budget, seed).values for seed in range(300)]) - shapley(game)
    assert (np.abs(errors.mean(axis=0)) <= 4 * errors.std(axis=0) / np.sqrt(300)).all()


@pytest.mark.parametrize("sampler", SHAPLEY)
def test_intervals_cover_about_95_percent_and_are_not_much_wider(sampler):
    game = glove_game(6, 4)
    truth, estimates = shapley(game), [run(sampler, game, 500, seed) for seed in range(80)]
    low, high = np.array([estimate.intervals for estimate in estimates]).transpose(2, 0, 1)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.mean(high - low) / 2 < 3 * rmse(estimates, truth)


@pytest.mark.parametrize(
    ("sampler", "budget"), [(tmc_shapley, 14), (structured_shapley, 196), (guided_shapley, 196)]
)
def test_one_sample_gives_no_interval(sampler, budget, caplog):
    estimate = run(sampler, saturating_game(14), budget)
    assert estimate.intervals is None and estimate.diagnostics["converged"] is False
    assert "--budget" in caplog.text


def test_samples_that_agree_by_chance_give_no_zero_width_interval():
    _, margin = stratified_mean(np.tile([0.0, 0.0, 1.0], (2, 1, 1)), np.ones(1))
    assert (margin > 1 / 3).all()  # The glove game's Shapley value is up to 1/3 away.


def test_many_samples_give_the_normal_interval():
    samples = np.random.default_rng(0).normal(0, [[3], [8]], (10_000, 2, 1))
    _, margin = stratified_mean(samples, np.array([2 / 3, 1 / 3]))
    assert margin[0] == pytest.approx(1.96 * np.hypot(2, 8 / 3) / 100, rel=0.02)


def test_convergence_comes_with_the_budget():
    game = saturating_game(12)
    assert [run(guided_shapley, game, b).diagnostics["converged"] for b in (270, 3000)] == [False, True]


@pytest.mark.parametrize("sampler", [*SHAPLEY, mc_least_core])
@given(st.integers(1, 8), st.integers(1, 300), st.sampled_from([0, 0.02, 10]), st.integers(0, 100))
def test_any_budget_is_respected_or_refused_beforehand(sampler, n, budget, truncation, seed):
    game = MeteredGame(saturating_game(n))
    options = {} if sampler is mc_least_core else {"truncation": truncation}
    try:
        estimate = sampler(game, budget, np.random.default_rng(seed), **options)
    except InputError:
        assert game.evaluations == 0 and budget <= 2 * n + 4
    else:
        assert game.evaluations <= budget and np.isfinite(estimate.values).all()
        assert estimate.diagnostics["exact"] == (budget >= 2**n - 1)


@pytest.mark.parametrize("sampler", [*SHAPLEY, mc_least_core])
def test_a_budget_that_would_not_fit_in_memory_is_refused(sampler):
    with pytest.raises(InputError, match="--budget 1048576 or less"):
        run(sampler, additive_game(np.ones(50)), 10**12)


@pytest.mark.parametrize("sampler", SHAPLEY)
def test_a_hundred_clients_against_the_closed_form(sampler):
    costs = np.random.default_rng(0).uniform(1, 2, 100)
    estimate, truth = run(sampler, airport_game(costs), 22_000), airport_shapley(costs)
    low, high = estimate.intervals.T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    if sampler is not tmc_shapley:  # Whose 220 orders leave each client leading only twice or so.
        assert rmse([estimate], truth) < truth.std() / 2  # Half the error of an equal split.


@pytest.mark.parametrize("sampler", UNBIASED)
def test_a_client_who_adds_nothing_gets_exactly_nothing(sampler):
    game = table_game(np.repeat(np.random.default_rng(0).normal(size=128), 2))
    assert run(sampler, game, 128).values[0] == 0


def test_structured_sampling_is_exact_where_only_position_matters():
    by_size = BatchGame(names(9), lambda c: np.sqrt(c.sum(axis=1)))
    np.testing.assert_allclose(run(structured_shapley, by_size, 200).values, 3 / 9)


@pytest.mark.parametrize(("prefix", "budget"), [(1, 400), (2, 3000), (3, 21_000)])
def test_guided_sampling_is_exact_where_only_the_prefix_matters(prefix, budget):
    table = np.random.default_rng(0).normal(size=2**15)
    table[np.bitwise_count(np.arange(2**15)) >= prefix] = 1
    game = table_game(table)
    np.testing.assert_allclose(run(guided_shapley, game, budget, prefix=prefix).values, shapley(game))


def test_a_guided_prefix_that_does_not_fit_is_refused():
    with pytest.raises(InputError, match="prefix of 2 needs at least 241 "):
        run(guided_shapley, saturating_game(8), 128, prefix=2)
    with pytest.raises(InputError, match="prefix of 99 needs at least 255 "):
        run(guided_shapley, saturating_game(8), 128, prefix=99)
    with pytest.raises(InputError, match="shorter prefix"):
        run(guided_shapley, saturating_game(100), 50_000, prefix=50)


def test_most_prefixes_is_reached_by_rotations_and_by_all_orders():
    for orders in [np.roll(range(6), i) for i in range(6)], list(itertools.permutations(range(6))):
        distinct = np.unique(prefixes(np.array(orders)).reshape(-1, 6), axis=0)
        assert len(distinct) == most_prefixes(6, len(orders))


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_strata_cover_every_position_once(n, share):
    edges = position_strata(n, max(1, round(n * share)))
    assert edges[0] == 0 and edges[-1] == n and (np.diff(edges) > 0).all()


def test_truncation_ends_an_order_near_the_grand_utility():
    game = MeteredGame(additive_game([10, 0.5, 0.25]))
    added = marginals(game, np.array([[0, 1, 2], [2, 0, 1]]), truncation=0.6)
    np.testing.assert_array_equal(added, [[10, 0.5, 0], [10, 0, 0.25]])


@pytest.mark.parametrize("sampler", UNBIASED)
def test_truncation_buys_more_orders_and_keeps_batches_large(sampler):
    batches, costs = [], np.repeat([1.0, 2.0], [11, 3])
    game = BatchGame(names(14), lambda c: batches.append(len(c)) or airport_game(costs)(c))
    truncated = run(sampler, game, 1500, truncation=1e-6)
    assert sum(batches) / len(batches) > 10
    assert truncated.diagnostics["permutations"] > 1.2 * run(sampler, game, 1500).diagnostics["permutations"]
    np.testing.assert_allclose(truncated.values, airport_shapley(costs), atol=0.12)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [("tmc-shapley", "truncation", -1), ("guided-shapley", "prefix", 0), ("subsampled-shapley", "subset", 1)],
)
def test_bad_options_are_refused(name, option, value):
    with pytest.raises(InputError, match=f"Bad {option}"):
        Method(name, {option: value})


def test_the_sampled_deficit_is_a_lower_bound_and_the_budget_is_filled():
    inner = random_game(8, 0)
    for budget in 9, 40, 254:
        game = MeteredGame(inner)
        deficit = mc_least_core(game, budget, np.random.default_rng(0)).diagnostics["deficit"]
        assert game.evaluations == budget
        assert deficit <= least_core(inner).diagnostics["deficit"] + 1e-9


def test_the_sampled_least_core_has_a_limit_on_clients():
    with pytest.raises(InputError, match="at most 500 clients"):
        run(mc_least_core, additive_game(np.ones(501)), 1000)


def test_subsampling_values_more_clients_than_it_has_coalitions():
    sizes = saturating_game(1000).profiles.sizes
    game = additive_game(sizes)
    game.profiles = saturating_game(1000).profiles
    estimate = run(subsampled_shapley, game, 200, subset=12)
    assert (estimate.diagnostics["valued"], estimate.diagnostics["predicted"]) == (12, 988)
    np.testing.assert_allclose(estimate.values, sizes, rtol=1e-5)
