from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import flce
from flce.core.errors import InputError
from flce.core.game import FunctionGame
from flce.estimators.method import Method
from flce.recording import Recorder, open_recording
from flce.recording.reader import load_recording
from flce.recording.settings import RecordingSettings
from tests.games import shapley_by_definition
from tests.recordings import DATA, TEST, accuracy, initial, linear, play, write_recording

SCHEDULE = [("a", "b", "liar"), (), ("liar", "b"), ("a",)]


@pytest.fixture
def expected():
    """Write a recording, and value it in plain NumPy by playing each round again with each coalition."""
    write_recording("run", SCHEDULE)
    values, model = 0, initial()
    for names in SCHEDULE:
        game = FunctionGame(DATA, lambda s, m=model, names=names: accuracy(play(m, sorted(s & {*names}))[1]))
        values, model = values + shapley_by_definition(game), play(model, names)[1]
    return pytest.approx(dict(zip(DATA, values, strict=True)))


class Squashed(nn.Linear):
    def forward(self, features):
        return super().forward(features).sigmoid()[:, 0]


class TwoColumns(nn.Linear):
    def forward(self, features):
        return nn.functional.pad(super().forward(features), (1, 0))


@pytest.mark.parametrize(
    "scoring",
    [
        {"model": linear},
        {"model": "tests.recordings:linear"},
        {"model": Squashed(3, 1)},
        {"model": TwoColumns(3, 1), "test": (TEST[0].astype(float), np.eye(2)[TEST[1]])},
        {"model": lambda n_features, n_outputs: nn.Linear(n_features, n_outputs)},
        {"model": linear, "test": (torch.tensor(TEST[0]), torch.tensor(TEST[1])[:, None].float())},
        {"model": linear, "metric": lambda logits, targets: ((logits > 0) == targets).double().mean()},
        {"evaluate": accuracy},
        {"evaluate": lambda arrays: {"hits": accuracy(arrays), "misses": 1 - accuracy(arrays)}},
    ],
)
def test_every_way_to_score_gives_the_contributions_of_a_plain_replay(scoring, expected, caplog):
    valuation = flce.estimate(open_recording("run", **scoring), method="multi-round")
    assert valuation.contributions == expected and valuation.contributions["liar"] < 0
    assert valuation.diagnostics["rounds_not_replayed"] == 0
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


def test_the_test_set_can_come_from_a_file(expected):
    np.savez("test.npz", x=TEST[0], y=TEST[1])
    pd.DataFrame({"z": TEST[0][:, 0], "Y": TEST[1], "b": TEST[0][:, 1], "a": TEST[0][:, 2]}).to_csv(
        "test.csv"
    )
    Path("run/test-features.npy").unlink()
    for path in ("test.npz", "test.csv"):
        settings = RecordingSettings(recording="run", model="tests.recordings:linear", test=path, target="y")
        assert flce.estimate(load_recording(settings), method="multi-round").contributions == expected


def test_without_a_test_set_the_updates_alone_find_the_liar():
    write_recording("run", test=None)
    history = open_recording("run")
    valuation = flce.estimate(history)
    assert valuation.utility == "levelled-cosine" and valuation.contributions["liar"] < 0
    assert flce.estimate(history, utility="cosine-gradient").contributions["liar"] < 0
    with pytest.raises(InputError, match=r"--model package\.module:Factory and --test FILE"):
        Method("multi-round", {})(history, budget=None, seed=0)
    with pytest.raises(InputError, match="holds no test set"):
        open_recording("run", model=linear)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": nn.Linear(4, 1)}, r"weight has shape \(1, 4\), but the recording's has \(1, 3\)"),
        ({"model": nn.Sequential(linear())}, "no array 'weight'"),
        ({"model": list}, "Reading the parameters|returns list"),
        ({"model": linear, "test": (TEST[0][:, :2], TEST[1])}, "encoded as in training"),
        ({"model": linear, "test": (TEST[0], TEST[1] + 1)}, "Number the classes from 0"),
        ({"model": linear, "test": (TEST[0], TEST[1] * 0)}, "single value"),
        ({"model": linear, "test": (TEST[0] * np.nan, TEST[1])}, "Test row 1 has a missing"),
        ({"model": linear, "test": TEST[0]}, r"\(features, targets\)"),
        ({"model": linear, "test": "raw.csv", "target": "y"}, "'sex'.*encoded already"),
        ({"model": linear, "test": "raw.csv"}, "--target"),
        ({"model": linear, "test": "absent.npz"}, "Cannot read"),
        ({"model": linear, "evaluate": accuracy}, "one of them"),
        ({"test": TEST}, "Add --model"),
        ({"evaluate": lambda arrays: arrays["nothing"]}, "evaluate failed at test_valuing"),
        ({"strategy_options": {"tau": 1}}, "no option 'tau'"),
    ],
)
def test_a_mismatched_model_or_test_set_is_refused(options, message):
    write_recording("run")
    Path("raw.csv").write_text("sex,y\nmale,0\nfemale,1\n")
    with pytest.raises(InputError, match=message):
        open_recording("run", **options)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_model_with_buffers_scores_as_it_does_itself(named, outputs):
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, outputs))
    features, targets = torch.tensor(TEST[0]), torch.arange(200) % 3

    def arrays():
        return model.state_dict() if named else list(model.state_dict().values())

    recorder = Recorder("run", arrays(), strategy="fedavg", test=(features, targets))
    model(3 + features)
    recorder.add_round({"a": (arrays(), 1)}, arrays())
    history = open_recording("run", model=model)
    (round_,) = history
    scores = dict(zip(history.metrics, history.score(round_.end[None])[0], strict=True))
    assert model.training
    predicted = model.eval()(features).detach()
    if outputs == 1:
        assert scores["mae"] == pytest.approx(-float((predicted[:, 0] - targets).abs().mean()))
    else:
        assert scores["log-loss"] == pytest.approx(-float(nn.functional.cross_entropy(predicted, targets)))
    if named:
        assert round_.updates.any() and not history.trainable(round_.updates).any()


def test_an_unknown_strategy_is_assumed_checked_and_can_be_named(caplog):
    model = initial()
    recorder = Recorder("run", model, source="Homemade", test=TEST)
    for _ in range(2):
        replies, mean = play(model)
        model = {name: 2 * mean[name] - model[name] for name in model}
        recorder.add_round(replies, model)
    valuation = flce.estimate(open_recording("run", model=linear), method="multi-round")
    assert (
        "(Homemade), and assumes" in caplog.text
        and "2 of 2 rounds, first in round 1 (off by 50%" in caplog.text
    )
    assert valuation.diagnostics["strategy_assumed"]
    assert sum(valuation.contributions.values()) == pytest.approx(accuracy(model) - accuracy(initial()))
    named = open_recording("run", strategy="fedavgm", strategy_options={"server_lr": 2, "momentum": 0})
    list(named)
    assert named.diagnostics["rounds_not_replayed"] == 0


def test_updates_hidden_by_secure_aggregation_are_pointed_out(caplog):
    mean = play(initial())[1]
    Recorder("run", initial(), strategy="fedavg").add_round(dict.fromkeys("ab", (mean, 1)), mean)
    list(open_recording("run"))
    assert "Secure aggregation" in caplog.text


def test_the_first_of_several_scores_is_the_default_utility(expected):
    history = open_recording("run", evaluate=lambda m: {"accuracy": accuracy(m), "error": -accuracy(m)})
    assert flce.estimate(history, method="multi-round").contributions == expected


@pytest.mark.parametrize("setting", [{"rounds": 1}, {"strategy": "krum"}, {"empty": "zero"}])
def test_settings_of_a_training_that_is_over_are_refused(expected, setting):
    with pytest.raises(InputError, match="open_recording"):
        flce.estimate(open_recording("run", model=linear), **setting)


def test_a_recorder_refuses_mistakes_before_it_writes():
    for options, named in [
        ({"strategy": "FedAdams"}, "fedadam"),
        ({"strategy": "fedadam", "strategy_options": {"eta": 0.1}}, "no option 'eta'"),
        ({"test": TEST[0]}, "pair"),
    ]:
        with pytest.raises(InputError, match=named):
            Recorder("run", initial(), **options)
    assert not Path("run").exists()
    for clients in ({"a": initial()}, [(initial(), 3)]):
        with pytest.raises(InputError, match="round 1"):
            Recorder("run", initial()).add_round(clients, initial())
