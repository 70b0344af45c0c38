import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import flce
from flce.recording import Recorder, open_recording
from tests.recordings import TEST, initial, linear, play, write_recording

SCHEDULE = [("a", "liar"), ("a", "b", "liar"), (), ("a", "b"), ("b", "a")]


def value(method, options=None, **range_):
    history = open_recording("run", model=linear, threads=1, **range_)
    return flce.estimate(history, method=method, method_options=options or {}, utility="log-loss", threads=1)


@pytest.fixture
def with_momentum():
    model = initial()
    recorder = Recorder("run", model, strategy="fedavgm", strategy_options={"momentum": 0.5}, test=TEST)
    velocity = dict.fromkeys(model, 0)
    for names in SCHEDULE:
        replies, mean = play(model, names)
        if names:
            velocity = {key: 0.5 * velocity[key] + mean[key] - model[key] for key in model}
            model = {key: model[key] + velocity[key] for key in model}
        recorder.add_round(replies, model)


@pytest.mark.parametrize(
    ("method", "first"), [("multi-round", 2), ("multi-round", 4), ("levelled-rounds", 2)]
)
def test_two_ranges_add_up_to_the_whole(with_momentum, method, first):
    whole, early, late = value(method), value(method, rounds=first - 1), value(method, from_round=first)
    parts = {c: early.contributions.get(c, 0) + late.contributions.get(c, 0) for c in whole.contributions}
    assert parts == pytest.approx(whole.contributions)
    assert late.empty_utility == early.grand_utility
    assert (late.diagnostics["first_round"], late.diagnostics["rounds_not_replayed"]) == (first, 0)


def test_one_round_starts_from_the_servers_state(with_momentum):
    """Over a single round, it plays the same game as multi-round."""
    one, multi = (value(method, from_round=4, rounds=4) for method in ("one-round", "multi-round"))
    assert one.contributions == pytest.approx(multi.contributions)


def test_a_range_has_its_own_clients_attendance_and_digest():
    write_recording("run", SCHEDULE)
    history = open_recording("run", from_round=3, rounds=4)
    assert (history.clients, history.attendance) == (("a", "b"), {3: [], 4: ["a", "b"]})
    assert history.digest != open_recording("run", rounds=4).digest
    assert torch.equal(history.initial(), torch.tensor(np.load("run/round-000002.npy")[0]))


@pytest.mark.parametrize(
    ("range_", "message"),
    [
        ({"from_round": 6}, r"is round 5, so the first cannot be round 6\. Lower --from-round\."),
        ({"from_round": 3, "rounds": 2}, "or raise --rounds"),
        ({"from_round": 3, "rounds": 3}, "No client took part in any valued round"),
        ({"from_round": 0}, "from.round"),
    ],
)
def test_an_impossible_range_is_refused(range_, message):
    write_recording("run", SCHEDULE)
    with pytest.raises(flce.InputError, match=message):
        open_recording("run", **range_)


def test_a_range_is_verified_against_the_recording(flce_json):
    write_recording("run", SCHEDULE)
    source = "--recording run --model tests.recordings:linear --threads 1"
    result = flce_json(f"estimate {source} --from-round 2 --rounds 4 --pot 10 --no-tracking --output out")
    assert (result["method"], result["settings"]["from_round"]) == ("levelled-blend", 2)
    statuses = {check["name"]: check["status"] for check in flce_json(f"verify out {source}")["checks"]}
    assert statuses["Contributions"] == statuses["Retraining"] == "passed"


def test_files_and_pages_count_rounds_as_the_recording_does(flce_json):
    write_recording("run", SCHEDULE)
    valuation = value("multi-round", from_round=4)
    assert "every round, from 4 to 5" in flce.report(valuation, output="out").to_html()
    assert pd.read_csv("out/by_round.csv")["round"].tolist() == [4, 4, 5, 5]
    assert set(pd.read_csv("out/utilities.csv")["round"]) - {0} == {4, 5}
    with pytest.MonkeyPatch.context() as patch:  # As earlier releases wrote it.
        patch.setattr("flce.pipelines.outputs.valuation_files.round_numbers", lambda _, n: range(1, n + 1))
        flce.report(valuation, output="earlier")
    assert flce_json("verify out")["verified"] and flce_json("verify earlier")["verified"]


def test_a_recording_of_an_earlier_release_gets_the_same_defaults():
    write_recording("run")
    manifest = json.loads(Path("run/recording.json").read_text())
    del manifest["levelled"]
    Path("run/recording.json").write_text(json.dumps(manifest))
    assert flce.estimate(open_recording("run", model=linear)).method == "levelled-blend"
    assert flce.estimate(open_recording("run")).utility == "levelled-cosine"


def test_each_round_keeps_its_own_rate_when_a_restarted_server_counts_from_1_again():
    model = initial()
    recorder = Recorder("run", model, strategy="fedavg")
    for step, rate in [(1, 1.0), (2, 0.5), (1, 0.25), (2, 2.0)]:
        replies, mean = play(model)
        model = {name: model[name] + rate * (mean[name] - model[name]) for name in model}
        recorder.add_round(replies, model, step=step, rate=rate)
    history = open_recording("run")
    assert len(list(history)) == 4 and history.diagnostics["replay_gap"] < 1e-4
