from dataclasses import replace

import numpy as np
import pytest
import torch

import flce
from flce.audit.detectors.random_updates import RandomUpdates
from flce.audit.detectors.screening import screen_record
from flce.data.federation import Samples
from flce.recording import Recorder
from tests.audit.detectors.screenings import examine, kinds, measures, rounds_of
from tests.federations import make_federation
from tests.recordings import write_recording


def steady(rounds, clients, size):
    """Each client sends an update of its own, the same in every round."""
    return np.tile(1 + np.random.default_rng(1).normal(size=(clients, size)), (rounds, 1, 1))


def five(task="binary"):
    return make_federation(task, sizes=(80,) * 5, test_rows=200)


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_each_attacker_is_named_for_what_it_does_and_nobody_else(task):
    federation = five(task)
    assert kinds(examine(federation, rounds=8)) == {}
    for client, kind in {"c1": "flip-labels", "c2": "free-ride", "c4": "free-ride-noise"}.items():
        federation = flce.attack(federation, kind, attackers=client, ratio=0.9)
    assert kinds(examine(federation, rounds=8)) == {"c1": "harmful", "c2": "free rider", "c4": "free rider"}


def test_an_honest_client_with_skewed_labels_scores_badly_but_is_not_flagged():
    federation = make_federation(sizes=(400, 80, 80, 80), test_rows=200)
    rows = federation.clients["c0"]
    keep = np.append(np.flatnonzero(rows.targets == 0), np.flatnonzero(rows.targets == 1)[:5])
    single = Samples(rows.features[keep[:50]], rows.targets[keep[:50]])
    skewed = rows.take(keep[50:])
    federation = replace(federation, clients={**federation.clients, "c0": skewed, "one": single})
    values = flce.estimate(federation, rounds=8, threads=1, method="individual").contributions
    assert values["c0"] < values["c1"] / 2
    screening = examine(federation, rounds=8)
    assert kinds(screening) == {}
    assert screening.notes[-1].endswith("left out: one.")


def test_structure_is_one_for_noise_and_the_dimension_for_a_steady_direction():
    rng = np.random.default_rng(0)
    updates = np.stack([np.tile(rng.normal(size=200), (400, 1)), rng.normal(size=(400, 200))], axis=1)
    assert measures(RandomUpdates, updates).structure == pytest.approx([200, 1], rel=0.2)


def test_nobody_is_singled_out_when_all_add_noise():
    screening = examine(rounds_of(np.random.default_rng(0).normal(size=(10, 4, 500))))
    assert kinds(screening) == {}
    assert "could not be told apart" in " ".join(screening.notes)


def test_absence_is_not_free_riding_but_giving_up_halfway_is():
    updates, weights = steady(6, 3, 50), np.ones((6, 3))
    updates[1:, 0], weights[1:, 0], updates[2:, 1] = 0, 0, 0
    (flag,) = examine(rounds_of(updates, weights)).flags
    assert (flag.client, flag.numbers) == ("c1", {"unchanged_rounds": 4, "rounds": 6})


def test_a_recording_is_examined_without_data(flce_json):
    write_recording("rounds")
    result = flce_json("estimate --recording rounds --model tests.recordings:linear --no-tracking")
    assert [(flag["client"], flag["kind"]) for flag in result["flags"]] == [("liar", "harmful")]
    assert flce_json("estimate --recording rounds --no-tracking --no-flags")["flags"] is None


def test_a_recorded_regression_is_judged_by_the_last_updates():
    # The test targets equal the first feature, and the two features are independent. A model with weights
    # at an angle θ to the first orders 1 − θ/π of all pairs correctly.
    features = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)

    def model(*weights):
        return {"weight": np.array([weights], np.float32), "bias": np.zeros(1, np.float32)}

    recorder = Recorder("rounds", model(1, 1), strategy="fedavg", test=(features, features[:, 0]))
    recorder.add_round({"honest": (model(2, 1), 10), "liar": (model(0, 1), 10)}, model(1, 1))
    recording = flce.open_recording("rounds", model=torch.nn.Linear(2, 1))
    (flag,) = examine(recording).flags
    expected = {"forward": 0.5, "backward": 1 - np.arctan(1 / 2) / np.pi}
    assert (flag.client, flag.numbers) == ("liar", pytest.approx(expected, abs=0.02))


def test_a_rounds_effect_is_what_leaving_the_client_out_of_it_costs():
    federation = five()
    left_out = flce.estimate(federation, rounds=1, threads=1, method="leave-one-out", utility="log-loss")
    effects = examine(federation, rounds=1, effects=True).effects
    assert effects["1"] == pytest.approx(left_out.contributions, abs=1e-5)


def test_a_table_is_judged_by_its_marginal_utilities():
    worth = {"a": 3, "b": 1, "idle": 0, "bad": -1}
    valuation = flce.estimate(lambda coalition: sum(worth[c] for c in coalition), clients=worth)
    flags = {flag.client: (flag.kind, flag.numbers) for flag in screen_record(valuation).flags}
    assert flags == {
        "idle": ("free rider", {"coalitions": 8}),
        "bad": ("harmful", {"lowered": 8, "coalitions": 8}),
    }


def test_one_update_is_too_little_to_be_called_noise():
    updates = steady(6, 5, 400)
    updates[:, 4] = np.random.default_rng(0).normal(size=(6, 400))
    assert kinds(examine(rounds_of(updates))) == {"c4": "free rider"}
    weights = np.ones((6, 5))
    updates[1:, 4] = weights[1:, 4] = 0
    screening = examine(rounds_of(updates, weights))
    assert not kinds(screening)
    assert "That needs several updates that are not zero, so it left out: c4." in screening.notes


def test_flipping_the_labels_of_nearly_one_class_is_caught_though_it_reverses_nothing():
    federation = make_federation(sizes=(600, 80, 80, 80), test_rows=200)
    rows = federation.clients["c0"]
    keep = np.append(np.flatnonzero(rows.targets == 0), np.flatnonzero(rows.targets == 1)[:5])
    federation = replace(federation, clients={**federation.clients, "c0": rows.take(keep)})
    (flag,) = examine(flce.attack(federation, "flip-labels", attackers="c0", ratio=0.8), rounds=8).flags
    assert (flag.client, flag.numbers["judged"]) == ("c0", pytest.approx(0.5, abs=0.1))
