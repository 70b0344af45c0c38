from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.data.cheats import Cheat
from flce.estimators.semivalues import shapley
from flce.estimators.subsets import all_coalitions
from flce.utilities.cosine import cosine_gradient
from flce.utilities.distance import parameter_distance
from tests.federations import make_federation
from tests.histories import trained_history, update_history


def test_cosine_of_updates_at_right_angles():
    game = cosine_gradient(update_history([[[3, 0], [0, 2], [0, 0]]], [[1, 2, 5]]))
    np.testing.assert_allclose(game(all_coalitions(3)), [0, 0.6, 0.8, 1, 0, 0.6, 0.8, 1])


@given(st.integers(0, 10**6))
def test_cosine_gradient_is_the_papers_formula_with_absent_clients_and_buffers(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(0, 3, (5, 3)) * np.array([[1], [0], [1], [1], [1]])
    weights[2, 0] = 1
    updates = rng.normal(size=(5, 3, 6)) * (weights > 0)[..., None]
    played = [t for t in range(5) if weights[t].any()]

    def cosine(coalition, t):
        part, whole = (members * weights[t] @ updates[t, :, :4] for members in (coalition, 1))
        return part @ whole / np.linalg.norm(part) / np.linalg.norm(whole) if part.any() else 0

    factors = [0.8 ** (len(played) - i - 1) * (0.2 if i else 1) for i in range(len(played))]
    expected = [np.dot(factors, [cosine(c, t) for t in played]) for c in all_coalitions(3)]
    game = cosine_gradient(update_history(updates, weights, n_trainable=4), beta=0.8)
    np.testing.assert_allclose(game(all_coalitions(3)), expected, atol=1e-5)


def test_cosine_gradient_needs_no_test_set_and_pays_a_silent_free_rider_nothing():
    federation = make_federation()
    clients = {**federation.clients, "c1": replace(federation.clients["c1"], cheat=Cheat("free-ride", 0.0))}
    values = shapley(cosine_gradient(trained_history(replace(federation, clients=clients, test=None))))
    assert values[1] == pytest.approx(0, abs=1e-12) and values.sum() == pytest.approx(1)


def test_cosine_gradient_refuses_diverged_and_empty_runs():
    diverged = update_history([[[1.0]], [[np.nan]]], [[1], [1]])
    for first_round, number in (1, 2), (5, 6):
        with pytest.raises(InputError, match=f"round {number} is not finite"):
            cosine_gradient(diverged.with_changes(first_round=first_round))
    with pytest.raises(InputError, match="No client took part"):
        cosine_gradient(update_history([[[0.0]]], [[0]]))


def test_parameter_distance_compares_with_a_federation_of_the_coalition_alone():
    federation = replace(make_federation(), test=None)
    pair = replace(federation, clients={name: federation.clients[name] for name in ("c0", "c2")})
    rounds, alone = list(trained_history(federation)), list(trained_history(pair))[-1].end
    ratio = float((alone - rounds[-1].end).norm() / (rounds[0].start - rounds[-1].end).norm())
    game = parameter_distance(trained_history(federation, clients=("c2", "c0", "c1")))
    coalitions = np.array([[0, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
    np.testing.assert_allclose(game(coalitions), [0.5, 1 / (1 + ratio), 1], atol=1e-5)
    assert game(coalitions[:1]) == 0.5


def test_parameter_distance_trains_a_coalition_once():
    history = trained_history(make_federation())
    game = parameter_distance(history)
    np.testing.assert_array_equal(game(all_coalitions(3)), game(all_coalitions(3)[::-1])[::-1])
    assert history.trained == 7


def test_parameter_distance_needs_the_clients_data():
    with pytest.raises(InputError, match="cosine-gradient"):
        parameter_distance(update_history([[[1.0]]], [[1]]))
