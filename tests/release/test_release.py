"""What the release 6717c59 stored still opens, and what it offered still works.

These tests use only public names and commands. A change that needs one of them edited breaks a promise.
"""

import json
import pkgutil
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import flce
from tests.release import store

ARCHIVE = Path(__file__).with_name("6717c59.zip")
METHODS = (
    "auto random individual leave-one-out shapley banzhaf least-core nucleolus tmc-shapley "
    "guided-shapley mc-least-core subsampled-shapley one-round multi-round gtg-shapley surrogate-shapley "
    "structured-shapley surrogate-least-core"
)
UTILITIES = (
    "accuracy f1 macro-f1 log-loss auc data-quantity volume robust-volume cosine-gradient parameter-distance "
    "information-gain"
)
STRATEGIES = "fedavg fedavgm fedadagrad fedadam fedyogi fedmedian fedtrimmedavg krum fedprox fedrandom"
ATTACKS = "replicate random-data shuffle-labels flip-labels free-ride free-ride-noise"


@pytest.fixture
def released(isolated, tmp_path, monkeypatch):
    """Unpack the release's files into the working folder, and return what it printed and offered."""
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield json.loads(Path("facts.json").read_text())
    sys.modules.pop("pinned_nets", None)


def skip_if_own_models_differ(released, line):
    running = list(sys.version_info[:2]), torch.__version__.partition("+")[0]
    if "pinned_nets" in line and running != (released["python"], released["torch"]):
        pytest.skip("the key of a user's model holds Python's bytecode and torch's initial weights")


def missing_keys(old, new, place=""):
    """Name each key of the old JSON that the new one lacks, or that now holds another type."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from (
                missing_keys(old[key], new[key], f"{place}.{key}") if key in new else [f"{place}.{key}"]
            )
    elif isinstance(old, list) and isinstance(new, list):
        for pair in zip(old[:1], new[:1], strict=False):
            yield from missing_keys(*pair, f"{place}[0]")
    elif old is not None and type(old) is not type(new) and {type(old), type(new)} != {int, float}:
        yield place


def test_public_names_keep_their_parameters(released):
    for name, old in released["surface"].items():
        value = pkgutil.resolve_name(f"flce.{name}" if name == "flower.record" else f"flce:{name}")
        if old is not None:
            new = store.parameters(value)
            positional = [parameter for parameter in old if parameter[1].startswith("POSITIONAL")]
            assert new[: len(positional)] == positional, name
            assert [parameter for parameter in old if parameter not in new] == [], name
            added = [parameter for parameter in new if parameter not in old]
            assert all(default or kind.startswith("VAR") for _, kind, default in added), name


def test_commands_keep_their_flags(released):
    flags = store.flags()
    for command, old in released["flags"].items():
        for flag, (is_switch, repeats) in old.items():
            assert flags[command][flag][0] == is_switch, (command, flag)
            assert flags[command][flag][1] >= repeats, (command, flag)


def test_built_ins_keep_their_names():
    federation = flce.load_dataset("tictactoe", clients=2, max_rows=200)
    for setting, names in {"method": METHODS, "utility": UTILITIES, "strategy": STRATEGIES}.items():
        for name in names.split():
            valuation = flce.estimate(federation, rounds=2, threads=1, **{setting: name})
            assert valuation.settings[setting] == name.replace("auto", "shapley")
    for name in ATTACKS.split():
        assert flce.attack(federation, name).digest != federation.digest


@pytest.mark.parametrize("name", [*store.ESTIMATES, "tuned"])
def test_an_estimate_finds_its_cache_and_prints_the_same(name, released, flce_json):
    skip_if_own_models_differ(released, store.COMMANDS[name])
    old = released["printed"][name]
    new = flce_json(f"{store.COMMANDS[name]} --no-tracking --output again")
    assert list(missing_keys(old, new)) == []
    assert new["trained"] == (1 if name == "reuse" else 0)
    assert new["data"] == old["data"]
    assert old["settings"].items() <= new["settings"].items()
    assert new["contributions"] == pytest.approx(old["contributions"], abs=1e-5)
    assert new["payouts"] == old["payouts"]
    assert {path.name for path in Path("results", name).iterdir()} <= {
        p.name for p in Path("again").iterdir()
    }


@pytest.mark.parametrize("name", [*store.ESTIMATES, "compare/tmc-shapley"])
def test_a_result_opens_whole_and_verifies(name, released, flce_json):
    printed = released["printed"]
    old = printed[name] if name in printed else printed["compare"]["results"][1]
    valuation = flce.load_valuation(f"results/{name}")
    assert (
        json.loads(json.dumps(valuation.to_dict())).items()
        >= {
            key: old[key]
            for key in ("contributions", "intervals", "ranks", "settings", "data", "evaluations")
        }.items()
    )
    assert len(valuation.utilities()) >= old["evaluations"]
    checked = flce_json(f"verify results/{name}")
    assert (checked["verified"], checked["fingerprint"]) == (True, old["fingerprint"])
    assert list(missing_keys(printed["verify"], checked)) == []
    assert {c["name"]: c["status"] for c in checked["checks"]}["Contributions"] == "passed"


@pytest.mark.parametrize(
    ("name", "source"),
    [("exact", "--data sites.csv"), ("recorded", store.RECORDED), ("table", "--utilities utilities.csv")],
)
def test_a_result_verifies_against_its_source(name, source, released, flce_json):
    skip_if_own_models_differ(released, source)
    checks = flce_json(f"verify results/{name} {source}")["checks"]
    assert {check["name"]: check["status"] for check in checks}["Retraining"] == "passed"


def test_a_result_can_be_reported_and_logged_again(released, flce_json, mlflow_client):
    from flce.pipelines.cli import run

    old, new = released["printed"]["report"], store.run_json("report results/exact --output again")
    assert list(missing_keys(old, new)) == []
    assert (new["payouts"], new["flags"]) == (old["payouts"], old["flags"])
    assert flce_json("verify again")["verified"]
    assert run(["log", "results/exact"]) == 0
    (logged,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    assert logged.data.metrics["payout/north"] == float(old["payouts"]["north"])


def test_a_comparison_finds_its_cache_and_prints_the_same(released, flce_json):
    old = released["printed"]["compare"]
    new = flce_json(f"{store.COMMANDS['compare']} --no-tracking --output again")
    assert list(missing_keys(old, new)) == []
    for before, now in zip(old["results"], new["results"], strict=True):
        assert (now["method"], now["trained"]) == (before["method"], 0)
        assert now["contributions"] == pytest.approx(before["contributions"])


@pytest.mark.parametrize("name", ["tune", "tune-own"])
def test_a_tuning_study_is_found_under_its_name(name, released, flce_json):
    skip_if_own_models_differ(released, store.COMMANDS[name])
    old, new = released["printed"][name], flce_json(f"{store.COMMANDS[name]} --no-tracking")
    assert list(missing_keys(old, new)) == []
    for key in ("study", "trials", "best", "validation"):
        assert new[key] == old[key]


def test_a_studys_cells_are_resumed(released, flce_json):
    old, new = released["printed"]["benchmark"], flce_json(f"{store.COMMANDS['benchmark']} --no-tracking")
    assert list(missing_keys(old, new)) == []
    (before,), (now,) = old["studies"], new["studies"]
    assert now["cells"] == {"run": 0, "resumed": before["cells"]["run"], "failed": 0}
    assert now["results"] == before["results"]


def test_the_bundled_studies_keep_their_names(released):
    old, new = released["printed"]["studies"], store.run_json("benchmark")
    assert {study["name"] for study in old["studies"]} <= {study["name"] for study in new["studies"]}


def test_a_recording_is_continued(released):
    model = {"weight": np.load("recording/round-000003.npy")[:1, :2], "bias": np.float32([0.05])}
    recorder = flce.Recorder("recording", model, strategy="fedavg")
    after = model | {"weight": model["weight"] + np.float32(0.1)}
    recorder.add_round({"d": (after, 5)}, after)
    assert list(flce.estimate(flce.open_recording("recording")).contributions) == ["a", "b", "c", "d"]
