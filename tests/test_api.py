import logging
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import flce
from flce.testing.games import additive_game
from flce.utilities.catalogue import UTILITIES
from tests.federations import make_federation
from tests.games import saturating_game
from tests.recordings import write_recording

QUICK = {"rounds": 2, "threads": 1}


def test_a_plain_function_is_a_game():
    def gloves(coalition):
        return float("right" in coalition and len(coalition) > 1)

    valuation = flce.estimate(gloves, clients=["right", "left", "other left"])
    assert valuation.contributions == pytest.approx({"right": 2 / 3, "left": 1 / 6, "other left": 1 / 6})
    assert (valuation.evaluations, valuation.trained, valuation.engine) == (7, 0, None)
    assert (
        dict(zip(valuation.utilities().members, valuation.utilities().utility, strict=True))["right", "left"]
        == 1
    )


def test_data_frames_and_arrays_find_the_client_that_lies():
    rng = np.random.default_rng(0)
    features = {name: rng.normal(size=(150, 2)) for name in ("a", "b", "liar", "test")}
    arrays = {name: (x, (x[:, 0] > 0) != (name == "liar")) for name, x in features.items()}
    frames = {name: pd.DataFrame({"x": x[:, 0], "z": x[:, 1], "y": y}) for name, (x, y) in arrays.items()}
    test_arrays, test_frame = arrays.pop("test"), frames.pop("test")
    for federation in (
        flce.load_arrays(arrays, test=test_arrays),
        flce.load_table(frames, target="y", test=test_frame),
    ):
        contributions = flce.estimate(federation, rounds=5, threads=1).contributions
        assert contributions["liar"] < 0 < min(contributions["a"], contributions["b"])


def test_users_pass_their_own_method_and_utility():
    def equal_split(game, *, bonus: float = 0.0):
        return np.full(game.n_clients, game(np.ones((1, game.n_clients), bool))[0] / game.n_clients + bonus)

    def positives(federation):
        counts = np.array([samples.targets.sum() for samples in federation.clients.values()])
        return lambda coalitions: coalitions @ counts

    federation = make_federation()
    own = flce.estimate(federation, utility=positives)
    assert own.contributions == pytest.approx(
        {name: c.targets.sum() for name, c in federation.clients.items()}
    )
    split = flce.estimate(
        federation, utility="data-quantity", method=equal_split, method_options={"bonus": "1"}
    )
    assert split.contributions == pytest.approx(dict.fromkeys(federation.names, 26))
    assert (own.settings["utility"], split.settings["method"]) == ("positives", "equal_split")


@pytest.mark.parametrize("utility", [name for name in UTILITIES if name not in ("verfedsv", "self-reported")])
def test_test_free_utilities_need_no_test_set_and_follow_the_names(utility):
    federation = replace(make_federation(), test=None)
    valuation = flce.estimate(federation, utility=utility, **QUICK)
    assert sum(valuation.contributions.values()) == pytest.approx(
        valuation.grand_utility - valuation.empty_utility
    )
    backwards = replace(federation, clients=dict(reversed(federation.clients.items())))
    assert flce.estimate(backwards, utility=utility, **QUICK).contributions == pytest.approx(
        valuation.contributions
    )


@pytest.mark.parametrize(
    ("settings", "trained"),
    [
        ({"utility": "volume"}, 0),
        ({"utility": "cosine-gradient"}, 1),
        ({"utility": "parameter-distance"}, 7),
        ({"method": "multi-round"}, 1),
    ],
)
def test_trainings_outside_the_cache_are_counted(settings, trained):
    assert flce.estimate(make_federation(), **settings, **QUICK).trained == trained


@pytest.mark.parametrize(
    ("n", "budget", "method"),
    [(8, None, "shapley"), (8, 255, "shapley"), (8, 60, "surrogate-shapley"), (30, 150, "surrogate-shapley")],
)
def test_auto_is_exact_when_that_is_affordable(n, budget, method, caplog):
    caplog.set_level(logging.INFO, "flce")
    valuation = flce.estimate(saturating_game(n), budget=budget)
    assert valuation.method == method
    assert valuation.evaluations <= (budget or 255)
    assert f"Method: {method}, from {budget or 255} coalitions" in caplog.text


def test_auto_states_the_time_of_work_that_may_be_long(caplog):
    caplog.set_level(logging.INFO, "flce")
    flce.estimate(make_federation(), engine="batched", **QUICK)
    assert "from 7 coalitions, about " in caplog.text


def test_a_recording_defaults_to_levelled_rounds(tmp_path):
    write_recording(tmp_path / "rounds")
    recording = flce.open_recording(tmp_path / "rounds", model="tests.recordings:linear")
    valuation = flce.estimate(recording)
    assert valuation.method == "levelled-blend"
    assert min(valuation.contributions, key=valuation.contributions.get) == "liar"
    with pytest.raises(flce.InputError, match="a recording holds only the updates"):
        flce.estimate(recording, method="shapley")


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        (additive_game(range(40)), {"method": "shapley"}, "not 40. Use --method"),
        (additive_game(range(5)), {"method": "shapley", "budget": 10}, "budget is 10"),
        (additive_game(range(3)), {"method": "multi-round"}, "needs the rounds"),
        (additive_game(range(3)), {"rounds": 3}, "rounds has no effect"),
        (additive_game(range(3)), {"method": "shaply"}, "Did you mean 'shapley'"),
        (additive_game(range(3)), {"budgit": 3}, "Did you mean 'budget'"),
        (additive_game(range(3)), {"method": lambda game: [1.0]}, "for each of 3"),
        (additive_game([1, np.nan]), {}, "finite utility"),
        (len, {}, "clients"),
        (pd.DataFrame(), {}, "load_table"),
        (make_federation(), {"utility": "rmse"}, "does not suit"),
        (make_federation(), {"utility": "volume", "method": "one-round"}, "cannot use the utility volume"),
        (replace(make_federation(), test=None), {}, "needs a test set"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(source, settings, message):
    with pytest.raises(flce.InputError, match=message):
        flce.estimate(source, **settings)


def test_every_public_name_resolves():
    aliases = {"Strategy": "FedAvg"}
    assert all(getattr(flce, name).__name__ == aliases.get(name, name) for name in flce.__all__)


def test_a_function_is_handed_the_clients_as_they_were_listed():
    valuation = flce.estimate(lambda members: float(1 in members), clients=range(3))
    assert valuation.contributions == pytest.approx({"0": 0, "1": 1, "2": 0})
    for clients in (3, "abc"):
        with pytest.raises(flce.InputError, match="list of names"):
            flce.estimate(len, clients=clients)


def test_an_exact_value_meets_any_precision_that_auto_was_asked_for():
    assert flce.estimate(additive_game([1, 2]), method_options={"precision": 0.01}).method == "shapley"
    with pytest.raises(flce.InputError, match="no option 'cut'"):
        flce.estimate(additive_game([1, 2]), method_options={"cut": 1})


def test_a_setting_without_effect_is_named_and_a_mistyped_one_refused(caplog):
    flce.estimate(make_federation(), method="multi-round", empty="zero", **QUICK)
    assert caplog.text.count("had no effect") == caplog.text.count("empty had no effect") == 1
    for name in ("strategy", "model", "engine"):
        with pytest.raises(flce.InputError, match="nosuch"):
            flce.estimate(make_federation(), utility="volume", **{name: "nosuch"})
