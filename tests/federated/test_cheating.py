from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

import flce
from flce.core.errors import InputError
from flce.data.cheats import Cheat
from flce.settings import Settings
from flce.valuing.runner import MethodRunner
from tests.federations import make_federation

HONEST = make_federation()


def source_of(federation, **settings):
    return MethodRunner(federation, Settings(rounds=4, threads=1, cache=False, **settings)).source


def rounds_of(kind, ratio=None):
    return list(source_of(flce.attack(HONEST, kind, attackers="c1", ratio=ratio)).history())


@pytest.fixture(scope="module")
def honest():
    return next(iter(source_of(HONEST).history()))


def test_a_scaled_update_is_a_multiple_of_the_honest_one(honest):
    expected = honest.updates * torch.tensor([[1], [2.5], [1]])
    torch.testing.assert_close(rounds_of("scale-update", 2.5)[0].updates, expected)


def test_an_overstated_count_changes_the_weight_and_not_the_update(honest):
    first = rounds_of("overstate-rows", 2)[0]
    torch.testing.assert_close(first.updates, honest.updates)
    assert first.weights == pytest.approx([0.4, 0.5, 0.1])


def test_an_echo_is_a_multiple_of_the_step_before():
    rounds = rounds_of("echo-update", 1.5)
    assert not rounds[0].updates[1].any()
    for before, now in pairwise(rounds):
        torch.testing.assert_close(now.updates[1], 1.5 * (before.end - before.start))


def test_a_copier_sends_the_largest_other_clients_update():
    for round_ in rounds_of("copy-update"):
        assert round_.updates[0].any()
        assert torch.equal(round_.updates[1], round_.updates[0])


@pytest.mark.parametrize("cheat", [Cheat("echo", 2), Cheat("copy", noise=0.5)])
def test_a_cheats_utility_depends_on_its_coalition_alone(cheat):
    """The cache relies on this."""
    clients = {**HONEST.clients, "c1": replace(HONEST.clients["c1"], cheat=cheat)}
    coalitions = np.array([[1, 1, 1], [0, 1, 1], [1, 1, 0], [0, 1, 0]], dtype=bool)
    together = source_of(replace(HONEST, clients=clients), utility="log-loss").game()(coalitions)
    pair = replace(HONEST, clients={name: clients[name] for name in ("c1", "c2")})
    (alone,) = source_of(pair, utility="log-loss").game()(np.ones((1, 2), dtype=bool))
    assert together[1] == pytest.approx(alone, abs=1e-6)
    assert len(set(together)) == 4


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [("lie-scores", {}, "--live local"), ("echo-update", {"client_fraction": 0.5}, "see every round")],
)
def test_a_cheat_that_cannot_be_simulated_is_refused(kind, settings, message):
    with pytest.raises(InputError, match=message):
        source_of(flce.attack(HONEST, kind), **settings)
