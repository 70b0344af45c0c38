"""What a client sends is altered after the training, so that all else stays as it was."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import flce
from flce.audit.verify.contributions import check_contributions
from flce.estimators.reuse.blend import equalising_factors
from flce.estimators.reuse.levelled import net_share
from flce.federated.scorer import Scorer
from flce.rounds.history import Round, history_of
from flce.training.server import Server
from flce.training.strategies import FedAvg

N_PARAMS = 30
GOAL = torch.ones(N_PARAMS)
WAYS = [{"method": "levelled-rounds"}, {"method": "shapley", "utility": "levelled-cosine"}]
WAYS += [{"method": "levelled-blend"}]


def given(played):
    """Return a history from each round's (start, updates by name, weights by name, end)."""
    clients, rounds = sorted({name for _, sent, _, _ in played for name in sent}), []
    for number, (start, sent, weights, end) in enumerate(played, 1):
        updates = torch.stack([sent.get(name, 0 * start) for name in clients])
        claimed = np.array([weights.get(name, 1.0) * (name in sent) for name in clients])
        rounds.append(Round(number, start, updates, claimed, (), end))
    return history_of(clients, Server(FedAvg(), len(played[0][0])), rounds, MinusSquaredError())


class MinusSquaredError(Scorer):
    metrics = ("fit",)

    def score(self, params):
        return -(params.double() - GOAL[: params.shape[1]]).square().sum(dim=1, keepdim=True).numpy()


def train(alter=lambda sent, last_step: {}, weights=None, schedule=("abcd",) * 3):
    """Each client steps noisily towards the goal. All updates have length 1 before they are altered."""
    rng, start, last_step, rounds = np.random.default_rng(0), 0 * GOAL, 0 * GOAL, []
    for names in schedule:
        noisy = {name: GOAL - start + torch.tensor(rng.normal(size=N_PARAMS)).float() for name in names}
        sent = {name: update / update.norm() for name, update in noisy.items()}
        end = start + sum(sent.values()) / max(1, len(sent))
        rounds.append((start, sent | alter(sent, last_step), weights or {}, end))
        start, last_step = end, end - start
    return given(rounds)


def value(history, way=WAYS[0]):
    return flce.estimate(history, threads=1, **way).contributions


def test_one_round_worked_by_hand():
    """Lengths 1, 1 and 5 become 1/3 each. Along its own axis, a step of s gains 1 − (1 − s)²."""
    sent = dict(zip("abc", torch.diag(torch.tensor([1.0, -1.0, 5.0])), strict=True))
    history = given([(torch.zeros(3), sent, {"b": 100.0}, torch.zeros(3))])
    left = (5 - 7 + 5) / (5 + 7 + 5)
    assert value(history) == pytest.approx({"a": left * 5 / 9, "b": left * -7 / 9, "c": left * 5 / 9})


def test_the_blend_of_two_rounds_worked_by_hand():
    """Each steps by 1/2 along its own axis, which gains 3/4. The second then steps back, for no net gain.

    Doubled, the first round's steps reach the goal, so each client's best model gains 1.
    """
    first, second = ({"a": torch.tensor([1.0, 0]), "b": torch.tensor([0, up])} for up in (1.0, -1.0))
    history = given([(torch.zeros(2), sent, {}, torch.zeros(2)) for sent in (first, second)])
    assert value(history, WAYS[2]) == pytest.approx({"a": (3 / 4 + 1) / 2, "b": (3 / 4 + 1) / 2})


def test_the_blends_rounds_add_up_and_hold_nothing_for_the_absent():
    found = flce.estimate(train(schedule=("abcd", "bcd", "abc")), threads=1, **WAYS[2])
    by_round = found.record.by_round
    assert by_round.sum(axis=0) == pytest.approx(list(found.contributions.values()))
    assert np.argwhere(by_round == 0).tolist() == [[1, 0], [2, 3]]


def test_the_blends_parts_count_alike_whatever_their_sizes():
    parts = np.array([[3.0, 1, -1], [0, 40, 0]])
    assert equalising_factors(parts) @ parts == pytest.approx(11 * np.array([0.75, 0.25 + 1, -0.25]))


def test_a_round_counts_as_far_as_it_gained():
    assert [net_share(np.array(values)) for values in ([3, 1], [3, -1], [5, -6], [0, 0])] == [1, 0.5, 0, 0]


@pytest.mark.parametrize("way", WAYS)
def test_length_and_claimed_weight_change_nothing(way):
    honest = pytest.approx(value(train(), way), rel=1e-4)
    for factor in (0.2, 3, 1e6):
        assert value(train(lambda sent, _, factor=factor: {"a": factor * sent["a"]}), way) == honest
    assert value(train(weights={"a": 1000.0}), way) == honest


def test_the_published_method_does_reward_length():
    histories = train(), train(lambda sent, _: {"a": 3 * sent["a"]})
    honest, longer = (value(history, {"method": "multi-round"})["a"] for history in histories)
    assert longer > 2 * honest


@pytest.mark.parametrize("way", WAYS)
def test_zeros_earn_nothing_and_change_nothing_for_the_others(way):
    found = value(train(lambda sent, _: {"idle": 0 * GOAL}), way)
    assert found == pytest.approx(value(train(), way) | {"idle": 0})


@pytest.mark.parametrize("way", WAYS)
def test_dust_earns_next_to_nothing(way):
    found = value(train(lambda sent, _: {"a": 1e-6 * sent["a"]}), way)
    assert abs(found["a"]) < 1e-4 * found["b"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("n_params", "noise"), [(1, 0), (N_PARAMS, 0.03)])
def test_two_who_agree_in_a_straight_training_are_paid_and_their_opponent_is_not(way, n_params, noise):
    rng, rounds = np.random.default_rng(0), []
    for start in (0.0, 0.1, 0.2):
        sent = {
            name: sign * 0.1 * torch.tensor(1 + noise * rng.normal(size=n_params)).float()
            for name, sign in {"a": 1, "b": 1, "opponent": -1}.items()
        }
        rounds.append((start * GOAL[:n_params], sent, {}, (start + 0.1) * GOAL[:n_params]))
    found = value(given(rounds), way)
    assert found["opponent"] < 0 < found["a"] == pytest.approx(found["b"], rel=0.05)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("blur", [0, 0.001])
def test_one_update_under_three_names_earns_what_it_earns_under_one(way, blur):
    def clone(sent, _):
        return {"a2": 2 * sent["a"] + blur * GOAL, "a3": sent["a"] - blur * GOAL}

    found = value(train(clone), way)
    found["a"] += found.pop("a2") + found.pop("a3")
    assert found == pytest.approx(value(train(), way), rel=0.02 if blur else 1e-4)


def test_buffers_cannot_be_used_to_gain():
    plain, padded = train(), train(lambda sent, _: {"a": sent["a"] + 5 * torch.eye(N_PARAMS)[-1]})
    server = Server(FedAvg(), N_PARAMS - 1)
    assert value(padded.with_changes(server=server)) == value(plain.with_changes(server=server))


@pytest.mark.parametrize("settings", [{}, {"budget": 11, "repeats": 2}])
def test_it_replays_from_the_record_and_a_changed_figure_fails(settings):
    history = train(schedule=("abcd", "", "b", "acd", "abcd"))
    valuation = flce.estimate(history, method="levelled-rounds", threads=1, **settings)
    assert [check.status for check in check_contributions(valuation, None)] == ["passed"]
    raised = replace(valuation, contributions=valuation.contributions | {"a": 9.0})
    assert [check.status for check in check_contributions(raised, None)] == ["failed"]


def test_an_update_that_is_not_finite_is_refused():
    with pytest.raises(flce.InputError, match="update of round 1 is not finite"):
        value(train(lambda sent, _: {"a": sent["a"] / 0}))
