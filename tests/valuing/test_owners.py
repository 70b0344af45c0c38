"""An owner's names are one client, under every kind of method and source."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.audit.detectors.screening import value_and_screen
from flce.core.progress import Progress
from flce.recording import Recorder, open_recording
from flce.settings import Settings
from flce.testing.games import glove_game
from tests.federations import make_federation
from tests.live.sites import meet, write_files
from tests.recordings import DATA, TEST, initial, linear, local_model, play, write_recording

QUICK = {"rounds": 2, "threads": 1}
BOTH = {"both": ["c0", "c2"]}


def test_an_owner_of_both_left_gloves_gets_half():
    game = glove_game(2, 1)
    *left, right = game.clients
    found = flce.estimate(game, owners={"left": left}).contributions
    assert found == pytest.approx({"left": 0.5, right: 0.5})


def test_an_owners_coalitions_are_those_of_its_names_and_come_from_the_cache():
    by_name = flce.estimate(make_federation(), **QUICK)
    utility = dict(by_name.utilities()[["members", "utility"]].to_numpy())
    valuation = flce.estimate(make_federation(), owners=BOTH, **QUICK)
    expected = (utility["c0", "c2"] - utility[()] + utility["c0", "c1", "c2"] - utility["c1",]) / 2
    assert valuation.contributions["both"] == pytest.approx(expected)
    assert valuation.trained == 0
    assert valuation.data["rows"] == {"both": 50, "c1": 25}
    assert valuation.intervals.keys() == valuation.by_class["yes"].keys() == {"both", "c1"}


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "multi-round"},
        {"method": "surrogate-shapley"},
        {"utility": "parameter-distance"},
        {"model": "sklearn.naive_bayes:GaussianNB"},
    ],
)
def test_an_owner_of_one_name_only_renames_it(settings):
    settings = settings if "model" in settings else QUICK | settings
    plain, owned = (flce.estimate(make_federation(), owners=o, **settings) for o in ({}, {"z": "c0"}))
    assert [*owned.contributions] == ["z", "c1", "c2"]
    assert [*owned.contributions.values()] == pytest.approx([*plain.contributions.values()])


def test_shards_are_cut_from_all_of_an_owners_rows_so_sorting_changes_nothing():
    whole = make_federation()
    rows, settings = whole.clients["c0"], {"method": "shard-shapley", "budget": 100, **QUICK}
    parts = {f"class {label}": rows.take(np.flatnonzero(rows.targets == label)) for label in (0, 1)}
    split = replace(whole, clients=parts | {name: whole.clients[name] for name in ("c1", "c2")})
    found = flce.estimate(split, owners={"c0": [*parts]}, **settings)
    assert found.contributions == flce.estimate(whole, **settings).contributions


@pytest.mark.parametrize("way", [{}, {"method": "one-round"}, {"utility": "levelled-cosine"}])
def test_a_recording_of_split_names_is_valued_as_the_one_without(way):
    """One gradient step on all rows is the weighted mean of the steps on their parts."""
    write_recording("whole")
    model, (features, targets) = initial(), DATA["a"]
    recorder = Recorder("split", model, strategy="fedavg", test=TEST)
    for _ in range(3):
        replies, after = play(model)
        del replies["a"]
        for name, rows in (("a1", slice(15)), ("a2", slice(15, None))):
            replies[name] = local_model(model, features[rows], targets[rows]), len(targets[rows])
        recorder.add_round(replies, model := after)

    def value(folder, **settings):
        history = open_recording(folder, model=linear, threads=1)
        return flce.estimate(history, **{"utility": "log-loss", **way, **settings}).contributions

    assert value("split", owners={"a": "a1,a2"}) == pytest.approx(value("whole"), abs=1e-6)


def test_live_clients_have_owners_too():
    with meet(write_files()) as federation:
        valuation = flce.estimate(federation, owners={"coast": ["north", "east"]}, **QUICK)
    assert valuation.contributions.keys() == {"coast", "south"}
    assert valuation.evaluations == 3


def test_a_names_flag_is_its_owners():
    federation = flce.attack(make_federation(), "free-ride", attackers="c2")
    _, screening = value_and_screen(federation, Settings.parse({"owners": BOTH, **QUICK}), Progress())
    (flag,) = screening.flags
    assert (flag.client, flag.kind) == ("both", "free rider") and flag.evidence.startswith("As c2: ")


def test_the_command_pays_an_owner_as_one_and_verifies(flce_json):
    write_recording("run")
    source = "--recording run --model tests.recordings:linear"
    paying = "--pot 10 --no-tracking --output out --statements"
    result = flce_json(f"estimate {source} --method multi-round --owner 1.50=a,b {paying}")
    assert result["payouts"] == {"1.50": "10.00", "liar": "0.00"}
    assert {check["status"] for check in flce_json(f"verify out {source}")["checks"]} == {"passed"}
    assert "valued and paid as one" in Path("out/report.html").read_text(encoding="utf-8")
    assert len([*Path("out/statements").iterdir()]) == 2


def test_names_stay_text_on_the_command_line_and_in_a_config(flce_json):
    Path("table.csv").write_text('coalition,utility\n1.50+true,1\n"x, y",2\n"1.50+true+x, y",5\n')
    Path("owners.yaml").write_text("owners:\n  both: [1.50, true]\n")
    line = "estimate --utilities table.csv --method shapley --no-tracking --config owners.yaml --owner"
    assert flce_json(line, 'xy="x, y"')["contributions"] == {"both": 2, "xy": 3}


@pytest.mark.parametrize(
    ("owners", "message"),
    [
        ({"x": "c0,c9"}, "lists 'c9', which is not among the clients"),
        ({"x": "c0", "y": "c0,c1"}, "Both 'x' and 'y' list 'c0'"),
        ({"c1": "c0"}, "named like a client"),
        ({"x": ""}, "a name and some clients"),
        ({"x": 3}, "Bad owners"),
    ],
)
def test_unclear_owners_are_refused(owners, message):
    with pytest.raises(flce.InputError, match=message):
        flce.estimate(make_federation(), owners=owners)
