"""Whole rounds, mostly on an engine whose updates can be worked out by hand."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from flce.data.cheats import Cheat
from flce.engines.engine import Engine
from flce.federated import coordinator as coordinator_module
from flce.federated.coordinator import Coordinator
from flce.federated.pooled_group import PooledGroup
from flce.rounds.replay import rebuild
from flce.rounds.trained import TrainedHistory
from flce.training.execution import Execution
from flce.training.job import make_job
from flce.training.settings import Training
from flce.training.strategies import STRATEGIES
from tests.federations import make_federation

FEDERATION = make_federation(sizes=(40, 25, 10, 33, 18))
SETTINGS = [
    *({"strategy": name} for name in STRATEGIES),
    {"strategy": "fedprox", "strategy_options": {"stragglers": 0.5}},
    *(
        {"strategy": "fedyogi", "client_fraction": 0.6, "selection": selection}
        for selection in ("uniform", "size", "cluster", "contribution")
    ),
    {"clip_norm": 0.5, "noise_multiplier": 0.1, "client_fraction": 0.8},
]
every_setting = pytest.mark.parametrize("settings", SETTINGS, ids=str)


class PullEngine(Engine):
    """Each step takes the model a tenth of the way to the client's first few features."""

    def capacity(self):
        return 64

    def updates(self, params, members, batches):
        goals = torch.tensor(np.array([np.resize(c.features, params.shape[1]) for c in self.clients]))
        pull = torch.tensor([1 - 0.9 ** len(steps) for steps in batches]) * torch.tensor(members)
        return pull[..., None] * (goals - params[:, None])

    def predict(self, params, rows):
        raise NotImplementedError


def make_rounds(clients=FEDERATION.clients, **settings):
    training = Training(**{"hidden": 2, "batch_size": 8, "rounds": 5, **settings})
    job = make_job(FEDERATION.schema, training, Execution(device="cpu", threads=1))
    client_group = PooledGroup(job, clients, "auto")
    client_group.engine = PullEngine(job, list(clients.values()))
    return Coordinator(client_group)


def train(rounds, coalitions=None):
    coalitions = (
        np.ones((1, len(rounds.client_group.members)), dtype=bool) if coalitions is None else coalitions
    )
    params, state = rounds.start(len(coalitions))
    for number in range(1, rounds.job.training.rounds + 1):
        params, state = rounds.play(params, state, coalitions, number)
    return params


def first_updates(rounds, number=1):
    grand = np.ones((1, len(rounds.client_group.members)), dtype=bool)
    return rounds.play_in_full(*rounds.start(1), grand, number).updates[0]


@every_setting
def test_a_model_depends_on_its_members_data_alone(settings, monkeypatch):
    """Not on names, order, batch-mates, non-members or the groups' size; with twins and a free rider."""
    monkeypatch.setattr(coordinator_module, "_MOST_FLOATS", 1000)
    a, b, c, d, _ = FEDERATION.clients.values()
    clients = [a, b, a, c, replace(d, cheat=Cheat("free-ride", 0.1))]
    coalitions = np.array(list(itertools.product([False, True], repeat=5))[1:])
    together = train(make_rounds(dict(zip("abcde", clients, strict=True)), **settings), coalitions)
    for members, model in zip(coalitions[::3], together[::3], strict=True):
        alone = make_rounds({f"other {i}": clients[i] for i in np.flatnonzero(members)[::-1]}, **settings)
        torch.testing.assert_close(train(alone)[0], model)


@every_setting
def test_no_state_leaks_from_one_training_to_the_next(settings):
    rounds, (a, b) = make_rounds(**settings), np.array([[[1, 1, 1, 0, 0]], [[0, 1, 1, 1, 1]]], dtype=bool)
    train(rounds, a)
    assert torch.equal(train(rounds, b), train(make_rounds(**settings), b))


@every_setting
def test_valuing_each_round_leaves_the_global_model_as_it_was(settings):
    history = TrainedHistory(make_rounds(**settings), None, FEDERATION.names)
    for round_ in history:
        present = round_.weights > 0
        rebuilt = rebuild(history, round_, np.vstack([np.eye(5, dtype=bool)[present], present]))
        torch.testing.assert_close(rebuilt[-1], round_.end)
    assert torch.equal(round_.end, train(make_rounds(**settings))[0])


def test_two_of_three_clients_take_part_and_their_updates_follow_their_names():
    clients = dict(list(FEDERATION.clients.items())[:3])
    history = TrainedHistory(make_rounds(clients, client_fraction=2 / 3, rounds=12), None, ("c2", "c0", "c1"))
    sizes, absent = np.array([10, 40, 25]), set()
    for round_ in history:
        present = round_.weights > 0
        assert present.sum() == 2
        np.testing.assert_allclose(round_.weights, present * sizes / (present @ sizes), rtol=1e-6)
        assert round_.updates.any(dim=1).tolist() == present.tolist()
        absent.add(present.argmin())
    assert absent == {0, 1, 2}


@pytest.mark.parametrize("selection", ["uniform", "size", "cluster", "contribution"])
def test_a_lone_client_always_takes_part(selection):
    lone = {"only": FEDERATION.clients["c0"]}
    assert torch.equal(
        train(make_rounds(lone, client_fraction=0.1, selection=selection)), train(make_rounds(lone))
    )


def test_clipping_shortens_long_updates_only_and_keeps_their_direction():
    plain = first_updates(make_rounds())
    limit = plain.norm(dim=1).median().item()
    clipped = first_updates(make_rounds(clip_norm=limit))
    torch.testing.assert_close(clipped.norm(dim=1), plain.norm(dim=1).clamp(max=limit))
    torch.testing.assert_close(torch.cosine_similarity(clipped, plain), torch.ones(5))


def test_noise_has_the_stated_deviation_and_is_new_for_each_client_and_round():
    twins = dict.fromkeys("ab", FEDERATION.clients["c0"])
    quiet, noisy = (make_rounds(twins, hidden=1000, clip_norm=2, noise_multiplier=z) for z in (0, 0.25))
    noise = torch.cat([first_updates(noisy, number) - first_updates(quiet, number) for number in (1, 2)])
    torch.testing.assert_close(noise.cov(), 0.5**2 * torch.eye(4), atol=0.015, rtol=0)


def test_a_free_rider_sends_noise_which_is_clipped_like_any_update():
    clients = {"rider": replace(FEDERATION.clients["c0"], cheat=Cheat("free-ride", 0.3))}
    assert first_updates(make_rounds(clients, hidden=1000)).std() == pytest.approx(0.3, rel=0.05)
    assert first_updates(make_rounds(clients, hidden=1000, clip_norm=1)).norm() == pytest.approx(1)


def test_stragglers_stop_early_but_take_at_least_one_step():
    lone = {"five steps": FEDERATION.clients["c0"]}
    whole = first_updates(make_rounds(lone)).norm() / (1 - 0.9**5)
    rounds = make_rounds(lone, strategy="fedprox", strategy_options={"stragglers": 0.4})
    steps = [
        round(np.emath.logn(0.9, 1 - (first_updates(rounds, n).norm() / whole).item())) for n in range(1, 401)
    ]
    np.testing.assert_allclose(np.bincount(steps) / 400, [0, 0.1, 0.1, 0.1, 0.1, 0.6], atol=0.05)
    assert min(steps) == 1
