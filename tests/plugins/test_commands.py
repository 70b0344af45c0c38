"""Plug-ins in estimate, compare and tune. Each one here equals a built-in, or has a known answer."""

import sys
from pathlib import Path

import pandas as pd
import pytest

DATA = "--dataset tictactoe --clients 3 --rounds 2 --no-tracking"
ESTIMATE = f"estimate {DATA} --no-flags"
BY_MODULE = {"method": "mine:alone", "utility": "mine:rows", "attack": "mine:keep_ten"}
BY_ENTRY_POINT = {"method": "solo", "utility": "row-count", "attack": "ten"}


@pytest.mark.parametrize("names", [BY_MODULE, BY_ENTRY_POINT])
def test_a_method_a_utility_and_an_attack_work_together(names, installed, flce_json):
    options = " ".join(f"--{kind} {name}" for kind, name in names.items())
    result = flce_json(f"estimate --dataset tictactoe --no-tracking {options} --method-option factor=2")
    rows = result["data"]["rows"]
    assert next(iter(rows.values())) == 10
    assert result["contributions"] == {client: 2 * count for client, count in rows.items()}


@pytest.mark.parametrize("strategy", ["mine:mean", "mine:Scaled", "plain"])
def test_a_strategy_is_cached_by_its_code(strategy, mine, installed, flce_json):
    line = f"{ESTIMATE} --utility log-loss --strategy {strategy}"
    first = flce_json(line)
    fedavg = flce_json(f"{ESTIMATE} --utility log-loss")
    assert first["contributions"] == pytest.approx(fedavg["contributions"], abs=1e-5)
    mine.forget()
    assert (first["trained"], flce_json(line)["trained"]) == (7, 0)
    mine.write(scale=0.5)
    edited = flce_json(line)
    assert edited["trained"] == 7
    assert edited["grand_utility"] != first["grand_utility"]


@pytest.mark.slow
def test_a_comparison_gives_each_method_a_safe_folder_and_replaces_it(flce_json, flce_error):
    line = f"compare {DATA} --no-flags --output out --methods individual"
    built_in, own, _ = flce_json(f"{line},mine:alone,mine:by_games")["results"]
    assert (own["method"], own["contributions"]) == ("mine:alone", pytest.approx(built_in["contributions"]))
    assert "mine:by_games" in pd.read_csv("out/leaderboard.csv").method.tolist()
    assert "what a client gains &lt;alone&gt;" in Path("out/mine-alone/report.html").read_text()
    assert "part of a comparison" in flce_error(f"{ESTIMATE} --output out/mine-alone")
    flce_json(line)
    assert [path.name for path in Path("out").iterdir() if path.is_dir()] == ["individual"]
    flce_json(f"{ESTIMATE} --output out/mine-alone")
    assert "holds a single valuation" in flce_error(f"{line},mine:alone")


def test_an_installed_method_joins_a_default_comparison(installed, flce_json):
    Path("game.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")
    *_, last = flce_json("compare --utilities game.csv --seeds 1 --no-tracking")["results"]
    assert (last["method"], last["contributions"]) == ("solo", {"a": 1, "b": 2})


def test_a_config_may_name_a_method(flce_json):
    Path("game.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")
    Path("run.yaml").write_text("utilities: game.csv\nmethod: mine:alone\nmethod_options: {factor: 3}\n")
    assert flce_json("estimate --config run.yaml --no-tracking")["contributions"] == {"a": 3, "b": 6}


@pytest.mark.slow
def test_tuning_notices_an_edited_strategy(mine, flce_json, capsys, monkeypatch):
    from flce.pipelines.cli import run

    def warns():
        assert run(f"{ESTIMATE} --strategy mine:mean --method random --tuned".split()) == 0
        return "present code" in capsys.readouterr().err

    monkeypatch.setattr("flce.pipelines.tuning.run.TEST_SEEDS", 2)
    tune = f"tune {DATA} --strategy mine:mean --trials 1"
    first = flce_json(tune)["study"]
    assert not warns()
    mine.write(scale=0.5)
    assert warns()
    assert flce_json(tune)["study"] != first


@pytest.mark.slow
def test_the_example_ends_in_an_mlflow_comparison(mlflow_client, monkeypatch, capsys):
    import runpy

    example = Path(__file__).parents[2] / "examples" / "own-estimator"
    monkeypatch.syspath_prepend(example)
    names = runpy.run_path(str(example / "run.py"))
    del sys.modules["estimator"]
    assert "/comparison.html" in capsys.readouterr().out
    own, exact = (names["comparison"].valuations[name] for name in ("mirrored_orders", "shapley"))
    assert sum(own.contributions.values()) == pytest.approx(sum(exact.contributions.values()))
    experiment = mlflow_client.get_experiment_by_name("own-estimator").experiment_id
    (run,) = mlflow_client.search_runs([experiment], "attributes.run_name = 'mirrored_orders'")
    assert run.data.metrics["score/rmse"] == names["comparison"].to_frame().rmse["mirrored_orders"]
