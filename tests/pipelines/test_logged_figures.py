"""What MLflow shows of a study, a comparison or a campaign agrees with what happened."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import flce
from flce.core.errors import InputError
from flce.pipelines.cli import run
from flce.pipelines.comparison.entries import Attempt, MethodEntry, best_first
from flce.pipelines.tuning import run as tuning
from flce.pipelines.tuning.database import open_storage
from flce.tracking.store import Store
from tests.pipelines.test_leaderboard import GLOVES

DATA = "--dataset tictactoe --clients 2 --max-rows 300 --utility log-loss"
TUNE = f"tune {DATA} --rounds 2 --space space.yaml"


@pytest.fixture
def runs(mlflow_client):
    """Return the logged runs by name. Of two with one name, the later counts."""

    def runs():
        found = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
        return {each.info.run_name: each for each in reversed(found)}

    return runs


@pytest.fixture
def space(monkeypatch):
    """Any rate in it beats the untuned one, in two rounds."""
    Path("space.yaml").write_text("lr: [0.03]\nhidden: [16]")
    monkeypatch.setattr(tuning, "TEST_SEEDS", 2)


@pytest.mark.slow
def test_tuned_links_to_the_trial_and_the_settings_that_it_used(space, runs, flce_json, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def estimate(flags):
        printed = flce_json(f"estimate {DATA} --tuned --no-flags {flags}")
        (logged,) = (each for each in runs().values() if each.info.run_id == printed["run_id"])
        return printed["settings"], logged.data.tags

    flce_json(f"{TUNE} --trials 1")
    monkeypatch.setattr(tuning, "_score_on_test_set", interrupt)
    assert run(f"{TUNE} --trials 4 --threads 1".split()) != 0

    settings, tags = estimate("--hidden 3")
    (trial,) = (each for each in runs().values() if each.info.run_id == tags["flce.tuned_by"])
    assert settings["lr"] == float(trial.data.params["settings.lr"]) == 0.03
    assert settings["tuned_settings"] == {"lr": 0.03, "rounds": 2}
    assert trial.info.run_name == f"trial {settings['tuned_trial']}"
    assert "lr, rounds" in tags["mlflow.note.content"]
    assert "flce.tuned_by" not in estimate("--hidden 3 --lr 0.1 --rounds 1")[1]


@pytest.mark.slow
def test_a_rejected_winner_is_not_called_the_best(space, runs, flce_json, monkeypatch):
    def worse(*arguments, score=tuning._score_on_test_set):
        result = score(*arguments)
        return result | {"test": result["test"] | {"tuned": -9.0}}

    winner = flce_json(f"{TUNE} --trials 4")["recommended_trial"]
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "_score_on_test_set", worse)
        flce_json(f"{TUNE} --trials 4 --output out")
    logged = runs()
    params = logged["tune on tictactoe"].data.params
    assert (params["best.lr"], params["rejected.lr"]) == ("0.008", "0.03")
    assert logged["trial 0 (best)"].data.params["settings.lr"] == "0.008"
    assert yaml.safe_load(Path("out/best.yaml").read_text())["lr"] == 0.008
    assert "mlflow.runColor" not in logged[f"trial {winner}"].data.tags

    flce_json(f"{TUNE} --trials 4 --no-tracking")  # A winner that is accepted later is no longer rejected.
    assert flce_json(f"estimate {DATA} --tuned --no-flags --no-tracking")["settings"]["lr"] == 0.03


@pytest.mark.slow
def test_the_view_logs_each_figure_under_its_own_name_or_not_at_all(runs, flce_json):
    flce_json(f"compare {DATA} --rounds 3 --methods shapley,individual --no-flags --output out")
    table = pd.read_csv("out/standings.csv", index_col="method")
    assert "score/rank_best" not in runs()["(equal pay)"].data.metrics
    table.loc["individual", "held_out_removal_gap"] = np.nan
    table.loc["shapley", ["held_out_removal_gap", "removal_gap"]] = 0.25, 0.5
    table.to_csv("out/standings.csv")
    assert run(["log", "out"]) == 0
    logged = runs()
    assert not [name for name in logged["individual"].data.metrics if "held_out" in name]
    figures = {name: value for name, value in logged["shapley"].data.metrics.items() if "removal" in name}
    assert figures == {
        "held_out_removal_gap": 0.25,
        "score/held_out_removal_gap": 0.25,
        "score/removal_gap": 0.5,
    }


def test_methods_are_not_ordered_by_two_kinds_of_removal_gap():
    valuation = flce.estimate(len, clients=["a", "b"])
    scores = {"flattered": {"removal_gap": 9}, "held out": {"removal_gap": 9, "held_out_removal_gap": 1}}
    entries = [
        MethodEntry(name, [Attempt(0, valuation, own | {"cold_seconds": 1}, {})])
        for name, own in scores.items()
    ]
    assert [entry.method for entry in best_first(entries)] == ["held out", "flattered"]


@pytest.mark.parametrize("value", [0, -1])
def test_a_method_that_pays_nobody_comes_last_and_is_said_to(value, importable, capsys):
    Path("game.csv").write_text(GLOVES)
    importable("odd", f"def idle(game):\n    return [{value}] * 3\ndef wrong(game):\n    return [9, 0, 0]")
    line = "compare --utilities game.csv --methods odd:idle,odd:wrong,shapley --no-tracking --output out"
    assert run(line.split()) == 0
    assert "odd:idle pays nobody" in capsys.readouterr().out
    table = pd.read_csv("out/standings.csv")
    assert list(table.method) == ["shapley", "equal pay", "odd:wrong", "odd:idle"]
    assert list(table.misallocated) == pytest.approx([0, 1 / 3, 5 / 6, 1])
    assert list(table.pays_nobody) == [False, False, False, True]


@pytest.mark.slow
def test_a_campaign_with_a_failure_fails_and_its_folder_can_be_logged(runs, mlflow_client):
    line = "campaign --datasets creditcard,tictactoe --clients 2 --rounds 2 --trials 1 --methods shapley"
    assert run(f"{line} --no-other-seeds --threads 1 --output out".split()) == 1
    assert runs()["campaign"].info.status == "FAILED"
    assert runs()["compare on tictactoe"].info.status == "FINISHED"

    assert run(["log", "out"]) == 0
    logged = runs()
    parent = {name: each.data.tags.get("mlflow.parentRunId") for name, each in logged.items()}
    assert parent["tictactoe/tune"] == parent["tictactoe/compare"] == logged["out"].info.run_id
    assert parent["shapley"] == logged["tictactoe/compare"].info.run_id
    assert logged["shapley"].data.metrics["misallocated_pct"] == 0
    assert logged["out"].data.tags["flce.page"] == "campaign.html"
    assert "best.yaml" in [f.path for f in mlflow_client.list_artifacts(logged["tictactoe/tune"].info.run_id)]


def test_a_folder_of_tables_is_not_sent_to_mlflow_as_a_result(flce_error):
    Path("patients.csv").write_text("age,outcome\n50,1\n")
    assert "holds no results" in flce_error("log .")


def set_revision(database, revision):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = ?", [revision])


@pytest.mark.parametrize(
    ("revision", "advice", "wrong"),
    [("0123456789ab", "newer MLflow", "db upgrade"), ("451aebb31d03", "db upgrade", "newer")],
)
def test_a_store_of_another_mlflow_gets_the_advice_that_fits(revision, advice, wrong, mlflow_client):
    Path("mlflow.db").rename("other.db")  # MLflow checks each address only once in a process.
    set_revision("other.db", revision)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InputError, match=advice) as refusal:
        patch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
        Store()
    assert wrong not in str(refusal.value)


def test_studies_of_a_newer_optuna_are_refused_in_one_message():
    with open_storage():
        set_revision("cache/optuna.db", "v99")
    with pytest.raises(InputError, match="updating optuna"), open_storage():
        pass
