"""The server's arithmetic, on updates made by hand."""

import itertools
import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.training import robust
from flce.training.server import Server
from flce.training.settings import Training
from flce.training.strategies import STRATEGIES, build_strategy

VARIANTS = [(name, {}) for name in STRATEGIES] + [
    ("krum", {"keep": 3, "malicious": 1}),
    ("fedtrimmedavg", {"trim": 0.4}),
    ("fedrandom", {"pool": "krum,fedmedian,fedadam"}),
]
every_variant = pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)


def strategy(name, seed=0, **options):
    return build_strategy(Training(strategy=name, strategy_options=options, seed=seed))


def run(chosen, updates, rows, n_trainable=None):
    """Aggregate updates (rounds, coalitions or 1, clients, params) from a model of zeros."""
    updates, rows = torch.as_tensor(np.array(updates), dtype=torch.float32), np.atleast_2d(rows)
    weights = torch.as_tensor(rows / rows.sum(axis=1, keepdims=True), dtype=torch.float32)
    server = Server(chosen, n_trainable or updates.shape[3])
    params = torch.zeros(1, updates.shape[3])
    state = server.init(params)
    for number, sent in enumerate(updates, 1):
        params, state = server.aggregate(params, sent, weights, state, number)
    return params.numpy()


def one_round(chosen, updates, rows=None):
    return run(chosen, [[updates]], np.ones(len(updates)) if rows is None else rows)[0]


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("fedavg", {}, 3 + 4),
        ("fedprox", {}, 3 + 4),
        ("fedavgm", {"momentum": 0.5, "server_lr": 2}, 2 * 3 + 2 * (1.5 + 4)),
        ("fedadagrad", {"server_lr": 1, "tau": 1}, 3 / 4 + 4 / 6),
        ("fedadam", {"server_lr": 1, "tau": 1, "beta1": 0, "beta2": 0}, 3 / 4 + 4 / 5),
        ("fedyogi", {"server_lr": 1, "tau": 1, "beta1": 0.5, "beta2": 0}, 1.5 / 4 + 2.75 / 6),
    ],
)
def test_two_rounds_whose_mean_updates_are_3_and_4(name, options, expected):
    updates = [[[[0], [4]]], [[[1], [5]]]]
    assert run(strategy(name, **options), updates, [1, 3]).item() == pytest.approx(expected)


@every_variant
def test_a_coalition_gets_the_same_model_in_a_batch_as_with_the_others_left_out(name, options, monkeypatch):
    monkeypatch.setattr(robust, "_MOST_FLOATS", 100)
    chosen, sizes = strategy(name, **options), np.array([5, 9, 2, 9, 4])
    updates = np.random.default_rng(0).normal(size=(4, 1, 5, 7))
    coalitions = np.array(list(itertools.product([False, True], repeat=5))[1:])
    shared = run(chosen, updates, coalitions * sizes)
    np.testing.assert_array_equal(run(chosen, updates * coalitions[:, :, None], coalitions * sizes), shared)
    for members, model in zip(coalitions, shared, strict=True):
        np.testing.assert_array_equal(run(chosen, updates[:, :, members], sizes[members])[0], model)


@every_variant
@given(order=st.integers(2, 6).flatmap(lambda n: st.permutations(range(n))), seed=st.integers(0, 99))
def test_the_order_of_clients_does_not_matter(name, options, order, seed):
    rng, chosen = np.random.default_rng(seed), strategy(name, **options)
    updates, sizes = rng.normal(size=(2, 1, len(order), 3)), rng.integers(1, 3, len(order))
    reordered = run(chosen, updates[:, :, order], sizes[order])
    np.testing.assert_allclose(reordered, run(chosen, updates, sizes), atol=1e-5)


@every_variant
def test_buffers_are_averaged_and_never_stepped(name, options):
    """The variance of 0.05 becomes the clients' 0.01; a step of FedAdam would make it negative."""
    models = run(strategy(name, **options), [[[[1, -0.04, 1], [2, -0.04, 5]]]], [1, 3], n_trainable=1)
    np.testing.assert_allclose(models[0, 1:] + [0.05, 0], [0.01, 4], rtol=1e-5)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 11, 70])
def test_median_and_trimmed_mean_are_unweighted_order_statistics(n):
    updates, sizes = np.random.default_rng(n).normal(size=(n, 50)), np.arange(1, n + 1)
    middle = np.sort(updates, axis=0)[n // 5 : n - n // 5].mean(axis=0)
    np.testing.assert_allclose(
        one_round(strategy("fedmedian"), updates, sizes), np.median(updates, 0), atol=1e-6
    )
    np.testing.assert_allclose(one_round(strategy("fedtrimmedavg"), updates, sizes), middle, atol=1e-6)


@pytest.mark.parametrize("n", [3, 70])
@pytest.mark.parametrize("name", ["fedmedian", "fedtrimmedavg", "krum"])
def test_a_diverged_client_is_not_hidden(name, n):
    assert np.isnan(one_round(strategy(name), [[np.nan]] + [[i] for i in range(1, n)])).all()


@pytest.mark.parametrize(
    ("updates", "rows", "expected"),
    [
        ([[3, 0], [0, 1]], [2, 1], [3, 0]),
        ([[3, 0], [0, 1]], [1, 1], [0, 1]),
        ([[1, 0], [0, 1]], [1, 1], [0.5, 0.5]),
    ],
)
def test_krum_on_two_clients_prefers_more_rows_then_the_shorter_update(updates, rows, expected):
    assert one_round(strategy("krum"), updates, rows).tolist() == expected
    assert one_round(strategy("krum"), updates[::-1], rows[::-1]).tolist() == expected


@pytest.mark.parametrize("far_clients", [0, 25])
def test_krum_tells_apart_large_updates_that_are_1e_4_apart(far_clients):
    offsets = np.array([9, 0, 1, 2, -6, *range(100, 100 + 50 * far_clients, 50)]) * 1e-4
    updates = (np.random.default_rng(0).normal(size=1000) + offsets[:, None]).astype(np.float32)
    np.testing.assert_array_equal(one_round(strategy("krum", malicious=far_clients + 1), updates), updates[2])


def test_multi_krum_averages_the_best_by_rows():
    chosen = strategy("krum", keep=3, malicious=1)
    assert one_round(chosen, [[0], [1], [2], [50], [-90]], [1, 1, 2, 9, 9]).item() == pytest.approx(1.25)


def test_fedrandom_advances_only_the_drawn_strategy():
    chosen = strategy("fedrandom", seed=3)
    updates, draws = np.random.default_rng(0).normal(size=(30, 1, 1, 4)), chosen.draws(30)
    apart = [run(member, updates[draws == i], [1]) for i, member in enumerate(chosen.members)]
    assert len(apart) == 5
    np.testing.assert_allclose(run(chosen, updates, [1]), sum(apart), atol=1e-5)


def test_fedrandom_draws_uniformly_from_the_seed():
    draws = strategy("fedrandom").draws(5000)
    np.testing.assert_allclose(np.bincount(draws) / 5000, 0.2, atol=0.02)
    assert (
        strategy("fedrandom").draws(9).tolist()
        == draws[:9].tolist()
        != strategy("fedrandom", 1).draws(9).tolist()
    )


def test_equal_pools_have_one_cache_key_however_they_are_written():
    pools = ["krum, fedavg", ["fedavg", "krum"], {"krum": {"keep": "1"}, "fedavg": None}]
    assert len({json.dumps(asdict(strategy("fedrandom", pool=pool))) for pool in pools}) == 1
    assert strategy("fedrandom", pool={"krum": {"keep": 2}}).members[0].keep == 2


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("fedadm", {}, "Did you mean 'fedadam'"),
        ("fedavg", {"momentum": 0.9}, "no option 'momentum'"),
        ("fedavgm", {"momentum": 1}, "less than 1"),
        ("fedadam", {"tau": 0}, "Bad tau"),
        ("fedadam", {"server-lr": "nan"}, "Bad server-lr"),
        ("fedyogi", {"beta2": -0.1}, "Bad beta2"),
        ("fedtrimmedavg", {"trim": 0.5}, "less than 0.5"),
        ("krum", {"keep": 0}, "Bad keep"),
        ("krum", {"malicious": 1.5}, "Bad malicious"),
        ("fedprox", {"mu": -1}, "Bad mu"),
        ("fedprox", {"stragglers": 2}, "Bad stragglers"),
        ("fedrandom", {"pool": []}, "one or more"),
        ("fedrandom", {"pool": 3}, "Bad pool"),
        ("fedrandom", {"pool": "fedavg,fedprox"}, "other than fedprox"),
        ("fedrandom", {"pool": "fedavg,yogi"}, "Did you mean 'fedyogi'"),
        ("fedrandom", {"pool": {"krum": {"keep": 0}}}, "Bad keep"),
    ],
)
def test_bad_parameters_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        strategy(name, **options)
