"""Trials that fail, defaults outside the space, edited models, and stores that workers share."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import optuna
import pandas as pd
import pytest
import yaml

from flce.pipelines.cli import run
from tests.pipelines.test_faults import postgresql  # noqa: F401
from tests.processes import finish, start_flce

DATA = "--dataset tictactoe --clients 2 --max-rows 100 --rounds 1 --batch-size 64 --no-tracking"
OWN = f"{DATA} --model faulty_nets:Net"
TUNE = f"tune {OWN} --space space.yaml --output out"
NET = """
import os
from torch import nn

class Net(nn.Linear):
    def __init__(self, n_features, option={default}):
        super().__init__(n_features, 1)
        self.option = option

    def forward(self, x):
        {body}
        return super().forward(x)
"""


@pytest.fixture(autouse=True)
def few_test_seeds(monkeypatch):
    monkeypatch.setattr("flce.pipelines.tuning.run.TEST_SEEDS", 2)


@pytest.fixture
def declare(importable):
    def declare(entry, default="1", body="pass"):
        importable("faulty_nets", NET.format(default=default, body=body))
        Path("space.yaml").write_text(f"model_options:\n  option: {entry}\n")

    return declare


def test_a_study_goes_on_past_a_setting_that_always_fails(declare, flce_json):
    declare("[1, 2]", body="assert self.option != 2, 'two is too many'")
    result = flce_json(f"{TUNE} --trials 5")
    trials = pd.read_csv("out/trials.csv")
    broken = trials["params_model_options.option"] == 2
    assert trials.state.tolist() == ["FAIL" if two else "COMPLETE" for two in broken]
    assert trials.error[broken].str.contains("two is too many").all()
    assert (result["trials"], result["pruned"], result["best"]) == (5, 0, {"model_options.option": 1})
    assert result["failed"] == broken.sum() > 0
    assert flce_json(f"{TUNE} --trials 5") == result
    assert len(pd.read_csv("out/trials.csv")) == 5


def test_a_study_where_all_fails_names_the_cause_and_can_run_again(flce_json, flce_error, monkeypatch):
    def fail(*_):
        raise RuntimeError("the GPU fell off")

    with monkeypatch.context() as patch:
        patch.setattr("flce.evaluators.federated.FederatedEvaluator.train", fail)
        message = flce_error(f"tune {DATA} --trials 2")
    assert "2 of 2 failed" in message
    assert "the GPU fell off" in message
    result = flce_json(f"tune {DATA} --trials 2")
    assert (result["trials"], result["failed"], set(result["validation"])) == (2, 0, {"tuned", "untuned"})


@pytest.mark.parametrize(
    ("default", "entry", "shown"),
    [
        ("None", "[1, 2]", None),
        ("None", "{low: 1, high: 9}", None),
        ("(8, 8)", "[[4], [8, 8]]", [8, 8]),
        ("0.0", "{low: 0.001, high: 0.1, log: true}", 0),
        ("nn.ReLU", "[relu, tanh]", "ReLU"),
    ],
)
def test_any_default_is_the_untuned_trial(default, entry, shown, declare, flce_json):
    declare(entry, default)
    result = flce_json(f"{TUNE} --trials 3 --utility log-loss")
    untuned = result["untuned"]["model_options.option"]
    assert untuned.endswith(shown) if isinstance(shown, str) else untuned == shown
    assert pd.read_csv("out/trials.csv").state.tolist() == ["COMPLETE"] * 3
    # The option changes nothing, so the untuned trial wins the tie, and the model keeps its own default.
    assert result["best"] == result["untuned"]
    saved = yaml.safe_load(Path("out/best.yaml").read_text())
    assert saved.get("model_options", {}).get("option") is None


@pytest.mark.charts
@pytest.mark.slow
def test_importance_is_drawn_when_the_untuned_trial_lacks_a_setting(declare, flce_json):
    declare("{low: 0.1, high: 0.9, log: true}", "0", "x = x * (1 - self.option)")
    flce_json(f"{TUNE} --trials 4 --utility log-loss")
    assert pd.read_csv("out/trials.csv").value.nunique() == 4
    assert Path("out/importance.png").exists()


def test_the_names_of_released_studies_stand(flce_json):
    Path("space.yaml").write_text("lr: {low: 0.01, high: 0.1, log: true}\nhidden: [2, 4]")
    line = f"tune {DATA} --space space.yaml --trials 1 --checkpoint best --utility accuracy"
    assert flce_json(line)["study"] == "tictactoe-e81ac8fa"


@pytest.mark.slow
def test_tuned_warns_of_a_study_of_other_code(declare, flce_json, capsys):
    def estimate():
        assert run(f"estimate {OWN} --tuned --json --threads 1".split()) == 0
        printed = capsys.readouterr()
        return json.loads(printed.out)["settings"]["tuned"], "may no longer suit" in printed.err

    declare("[1, 2]")
    first = flce_json(f"{TUNE} --trials 1")["study"]
    declare("[1, 2]", body="x = 2 * x")
    assert estimate() == (first, True)
    assert flce_json(f"{TUNE} --trials 1")["study"] != first
    declare("[1, 2]")
    assert estimate() == (first, False)


def test_a_missing_database_driver_is_named(flce_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymysql", None)
    monkeypatch.setenv("FLCE_OPTUNA_STORAGE", "mysql+pymysql://flce:secret@127.0.0.1:1/studies")
    for line in (f"tune {DATA}", f"estimate {DATA} --tuned"):
        message = flce_error(line)
        assert all(part in message for part in ("FLCE_OPTUNA_STORAGE", "driver is missing", "pymysql"))
        assert "secret" not in message


def test_the_cache_folder_may_have_any_name(flce_json, monkeypatch):
    monkeypatch.setenv("FLCE_CACHE_DIR", "é %41?#")
    study = flce_json(f"tune {DATA} --trials 1")["study"]
    assert flce_json(f"estimate {DATA} --tuned")["settings"]["tuned"] == study
    assert [path.name for path in Path().iterdir()] == ["é %41?#"]


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def shared_store(request, monkeypatch):
    address = "sqlite:///shared.db" if request.param == "sqlite" else request.getfixturevalue("postgresql")
    monkeypatch.setenv("FLCE_OPTUNA_STORAGE", address)
    return address


def test_the_lock_belongs_to_the_store_and_not_to_the_cache_folder(shared_store, monkeypatch):
    from flce.pipelines.tuning.database import lock

    entered = threading.Event()

    def enter():
        with lock():
            entered.set()

    with ThreadPoolExecutor(1) as threads, lock():
        monkeypatch.setenv("FLCE_CACHE_DIR", "other")
        wait([threads.submit(enter)], timeout=0.3)
        assert not entered.is_set()
    assert entered.is_set()


@pytest.mark.slow
def test_workers_with_their_own_cache_folders_share_one_store(shared_store, monkeypatch):
    workers = {}
    for name in "ab":
        monkeypatch.setenv("FLCE_CACHE_DIR", name)
        workers[name] = start_flce(f"tune {DATA} --trials 8 --threads 1 --json", name)
    for name, worker in workers.items():
        assert finish(worker) == 0, Path(f"{name}.err").read_text()
    trials = optuna.load_study(study_name=None, storage=shared_store).trials
    assert len({trial.params["lr"] for trial in trials}) == len(trials) == 8
