import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cut_tree, linkage

from flce.core.errors import InputError
from flce.federated.draws import Draws
from flce.federated.selection import SELECTIONS, cluster
from flce.training.settings import Training
from tests.federations import make_federation


def turnout(name, fraction, sizes, n_rounds, updates=None, clients=None):
    """Return who takes part in each round (rounds, clients), if each client always sends one update."""
    clients = clients or list(make_federation(sizes=sizes).clients.values())
    selection = SELECTIONS[name](fraction, np.array(sizes), Draws([rows.digest for rows in clients], seed=0))
    updates = torch.ones(len(sizes), 2) if updates is None else torch.tensor(updates, dtype=torch.float32)
    state, rounds = selection.init(1), []
    for number in range(1, n_rounds + 1):
        chosen = selection.choose(np.ones((1, len(sizes)), dtype=bool), state, number)
        weights = torch.tensor(chosen / chosen.sum(), dtype=torch.float32)
        state = selection.observe(state, updates * torch.tensor(chosen)[..., None], weights)
        rounds.append(chosen[0])
    return np.array(rounds)


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize(
    ("fraction", "n", "expected"),
    [(0.66, 3, 2), (0.67, 3, 2), (0.5, 5, 3), (0.01, 4, 1), (0.1, 1, 1), (0.9, 4, 4)],
)
def test_the_nearest_whole_number_take_part_and_at_least_one(name, fraction, n, expected):
    assert turnout(name, fraction, [5] * n, 6).sum(axis=1).tolist() == [expected] * 6


@pytest.mark.parametrize(("name", "expected"), [("uniform", [1 / 3] * 3), ("size", [0.6, 0.3, 0.1])])
def test_clients_are_drawn_at_their_odds(name, expected):
    np.testing.assert_allclose(turnout(name, 0.33, [60, 30, 10], 1500).mean(axis=0), expected, atol=0.035)


def test_clients_with_the_same_rows_are_drawn_independently():
    a, b = make_federation(sizes=(5, 5)).clients.values()
    rounds = turnout("uniform", 0.33, [5] * 3, 1000, clients=[a, a, b])
    np.testing.assert_allclose(rounds.mean(axis=0), 1 / 3, atol=0.04)


@pytest.mark.parametrize("width", [3, 3000])
def test_after_meeting_everyone_each_cluster_sends_one_client(width):
    rng = np.random.default_rng(0)
    updates = np.eye(3).repeat(width // 3, axis=1)[[0, 1, 0, 2, 1, 0]] + 0.05 * rng.normal(size=(6, width))
    rounds = turnout("cluster", 0.5, [10, 10, 10, 1, 30, 20], 200, updates)
    assert rounds[:2].sum(axis=0).tolist() == [1] * 6
    for group in ([0, 2, 5], [1, 4], [3]):
        assert (rounds[2:, group].sum(axis=1) == 1).all()
    np.testing.assert_allclose(rounds.mean(axis=0), [0.25, 0.25, 0.25, 1, 0.75, 0.5], atol=0.1)


@given(seed=st.integers(0, 1000))
def test_batched_clustering_is_scipys_average_linkage(seed):
    rng = np.random.default_rng(seed)
    directions = rng.normal(size=(4, 9, 5))
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    members, counts = rng.random((4, 9)).argsort() < rng.integers(4, 10, (4, 1)), rng.integers(1, 5, 4)
    for points, row, count, labels in zip(
        directions, members, counts, cluster(directions, members, counts), strict=True
    ):
        expected = cut_tree(linkage(points[row], "average", "cosine"), count)
        np.testing.assert_array_equal(labels[row, None] == labels[row], expected == expected.T)


def test_a_client_that_pulls_the_other_way_is_seldom_drawn_but_not_banned():
    shares = turnout("contribution", 0.6, [5] * 5, 200, [[1, 0.1]] * 4 + [[-50, 0]]).mean(axis=0)
    assert 0.02 < shares[4] < 0.15
    assert shares[:4].min() > 0.6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"client_fraction": 0}, "greater than 0"),
        ({"client_fraction": 50}, "less than or equal to 1"),
        ({"selection": "size"}, "--client-fraction below 1"),
        ({"selection": "best", "client_fraction": 0.5}, "'cluster'"),
        ({"noise_multiplier": 1}, "--clip-norm"),
        ({"clip_norm": 0}, "Bad clip_norm"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Training.parse(settings)
