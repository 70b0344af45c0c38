import math
import pkgutil
import tracemalloc
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.core.options import first_parameter, resolve_options
from flce.data.federation import Federation, Samples
from flce.data.load.federation import load_dataset
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.utilities import gram
from flce.utilities.catalogue import UTILITIES
from flce.utilities.information import information_gain
from flce.utilities.quantity import data_quantity
from flce.utilities.volume import log_robust_volumes, log_volume, robust_volume, volume
from tests.federations import make_federation

ALONE = np.ones((1, 1), bool)
FROM_ROWS = [data_quantity, volume, robust_volume, information_gain]


def federation_of(*tables):
    clients = {f"c{i}": Samples(np.array(t, np.float32), np.zeros(len(t), int)) for i, t in enumerate(tables)}
    return Federation(clients, None, "binary", ("no", "yes"))


def rows_of(federation, coalition):
    tables = [s.features for s, held in zip(federation.clients.values(), coalition, strict=True) if held]
    return np.concatenate([np.empty((0, *federation.input_shape)), *tables])


@pytest.mark.parametrize("name", UTILITIES)
def test_every_utility_follows_the_convention(name):
    function = pkgutil.resolve_name(UTILITIES[name])
    assert first_parameter(function) in (("columns",) if name == "verfedsv" else ("federation", "history"))
    for option in resolve_options(name, function, {}):
        with pytest.raises(InputError, match=option):
            resolve_options(name, function, {option: -1})


def test_data_quantity_pays_each_client_its_rows():
    np.testing.assert_allclose(shapley(data_quantity(make_federation(sizes=(40, 25, 10)))), [40, 25, 10])


@pytest.mark.parametrize(("copies", "plain", "robust"), [(1, 1, 1.1025), (2, 2, 1.10775625)])
def test_volumes_of_the_identity(copies, plain, robust):
    points, cubes = np.tile(np.eye(2), (copies, 1)), np.tile([0, 1], copies)
    assert np.exp(log_volume(points.T @ points)) == pytest.approx(plain)
    assert np.exp(log_robust_volumes(points, 0 * cubes, cubes, 1)(ALONE)) == pytest.approx(robust)


def test_information_gain_of_the_identity():
    assert information_gain(federation_of(np.eye(2)))(ALONE) == pytest.approx(math.log(2))
    sharper = information_gain(federation_of(np.eye(2)), prior_variance=6, noise_variance=2)
    assert sharper(ALONE) == pytest.approx(math.log(4))


def test_information_gain_is_the_formula_even_with_one_hot_columns():
    federation, coalitions = make_federation(categories=2), all_coalitions(3)
    tables = [rows_of(federation, coalition) for coalition in coalitions]
    expected = [np.linalg.slogdet(np.eye(14) + x.T @ x)[1] / 2 for x in tables]
    np.testing.assert_allclose(information_gain(federation)(coalitions), expected, atol=1e-9)


def test_volume_is_the_share_of_the_gram_determinant():
    federation, coalitions = make_federation(sizes=(40, 25, 3)), all_coalitions(3)
    tables = [rows_of(federation, coalition) for coalition in coalitions]
    expected = np.array([np.sqrt(np.linalg.det(x.T @ x)) if len(x) >= 4 else 0 for x in tables])
    np.testing.assert_allclose(volume(federation)(coalitions), expected / expected[-1], rtol=1e-9)


@given(st.integers(0, 10**6))
def test_robust_volume_matches_a_plain_loop_where_clients_share_cubes(seed):
    rng = np.random.default_rng(seed)
    federation = federation_of(*(rng.normal(size=(rows, 2)) for rows in (150, 20, 6, 1)))
    side = 1.5 * rows_of(federation, [True] * 4).std(axis=0)

    def by_definition(rows):
        cubes = defaultdict(list)
        for row in rows:
            cubes[tuple(np.floor(row / side))].append(row)
        if len(cubes) < 2:
            return 0
        means, alpha = np.array([np.mean(cube, axis=0) for cube in cubes.values()]), 1 / (10 * len(cubes))
        rho = [sum(alpha**p for p in range(len(cube) + 1)) for cube in cubes.values()]
        return np.sqrt(np.linalg.det(means.T @ means)) * np.prod(rho)

    coalitions = all_coalitions(4)
    expected = np.array([by_definition(rows_of(federation, coalition)) for coalition in coalitions])
    np.testing.assert_allclose(
        robust_volume(federation, omega=1.5)(coalitions), expected / expected[-1], atol=1e-7
    )


def test_replication_inflates_volume_but_not_robust_volume():
    tables = [
        samples.features for samples in make_federation(sizes=(50, 50, 50), numbers=12).clients.values()
    ]
    honest, cheating = federation_of(*tables), federation_of(np.tile(tables[0], (10, 1)), *tables[1:])
    assert shapley(volume(cheating))[0] > 1.5 * shapley(volume(honest))[0]
    np.testing.assert_allclose(shapley(robust_volume(cheating)), shapley(robust_volume(honest)), atol=1e-3)


@pytest.mark.parametrize("utility", FROM_ROWS)
def test_the_order_of_clients_and_the_shape_of_rows_do_not_matter(utility):
    tables = [samples.features for samples in make_federation(numbers=2, categories=2).clients.values()]
    images = [table.reshape(-1, 1, 3, 4) for table in tables[::-1]]
    forward, backward = (shapley(utility(federation_of(*t))) for t in (tables, images))
    np.testing.assert_allclose(forward, backward[::-1], rtol=1e-7)


def test_many_coalitions_take_bounded_memory():
    game = information_gain(make_federation(numbers=60, sizes=(70,) * 13))
    coalitions = all_coalitions(13)  # Their Gram matrices would take 236 MB.
    tracemalloc.start()
    utilities = game(coalitions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120e6
    np.testing.assert_allclose(utilities[[1, 5000, -1]], game(coalitions[[1, 5000, -1]]))


def test_data_without_a_volume_is_refused(monkeypatch):
    with pytest.raises(InputError, match="Every feature is zero"):
        volume(federation_of(np.zeros((5, 3))))
    with pytest.raises(InputError, match="Lower the utility's omega"):
        robust_volume(federation_of(np.eye(3) + 1), omega=100)
    with pytest.raises(InputError, match="at most 8,192 features"):
        volume(federation_of(np.ones((2, 9000))))
    monkeypatch.setattr(gram, "MAX_GRAM_BYTES", 8 * 3 * 9)
    with pytest.raises(InputError, match="dimensions=3 or fewer"):
        information_gain(make_federation())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tictactoe", "adult", "bank", "dota2", "creditcard"])
def test_volumes_tell_clients_apart_on_the_papers_data(name, shared):
    federation = load_dataset(name, partition="quantity", alpha=2, max_rows=20_000)
    for utility in (volume, robust_volume):
        values = shapley(utility(federation))
        assert values.min() > 0 and values.sum() == pytest.approx(1)
        assert np.corrcoef(values, federation.sizes)[0, 1] > 0.9
