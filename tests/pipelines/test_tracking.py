import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

import flce
from flce.pipelines.cli import run
from flce.tracking import orphans
from flce.tracking.runs import _keyed, start_run
from flce.tracking.valuations import downloaded
from tests.processes import free_port

NAMES = ["Hôpital St-Jean (Paris)", "=1+1", "<b>x</b>", "007", "NA"]
SMALL = "estimate --dataset tictactoe --clients 3 --rounds 4"


@pytest.mark.charts
def test_a_run_holds_everything_behind_the_result(mlflow_client, flce_json):
    flce_json(f"{SMALL} --method individual --no-tracking")
    result = flce_json(SMALL)
    logged = mlflow_client.get_run(result["run_id"])
    assert logged.info.status == "FINISHED"
    expected = {"settings.lr": "0.008", "settings.method": "shapley", "settings.partition": "iid"}
    assert logged.data.params.items() >= {**expected, "data.digest": result["data"]["digest"]}.items()
    assert {name: logged.data.metrics[f"contribution/{name}"] for name in ("c0", "c1", "c2")} == result[
        "contributions"
    ]
    ends = [logged.data.metrics[f"contribution_{end}/c1"] for end in ("low", "high")]
    assert ends == result["intervals"]["c1"]
    curve = mlflow_client.get_metric_history(result["run_id"], "learning/accuracy")
    assert [point.step for point in curve] == [0, 1, 2, 3, 4]
    with downloaded(result["run_id"]) as folder:
        utilities = flce.load_valuation(folder).utilities()
        assert (folder / "contributions.png").read_bytes()[1:4] == b"PNG"
    assert len(utilities) == 8
    assert {"accuracy", "f1", "macro-f1", "log-loss", "auc"} <= set(utilities)
    # `individual` trained the singletons, and the grand coalition to report its utility.
    assert [len(members) for members in utilities.members[utilities.trained]] == [2, 2, 2]


@pytest.mark.charts
def test_client_names_stay_text(mlflow_client, flce_json):
    rows = [(name, i % 7, int(i % 7 > 3)) for name in [*NAMES, "$x^$"] for i in range(60)]
    pd.DataFrame(rows, columns=["site", "dose", "cured"]).to_csv("data.csv", index=False)
    result = flce_json(
        "estimate --data data.csv --target cured --client-column site --rounds 2 --method multi-round"
    )
    assert set(result["contributions"]) == {*NAMES, "$x^$"}
    metrics = mlflow_client.get_run(result["run_id"]).data.metrics
    assert sum(key.startswith("contribution/") for key in metrics) == 6
    assert sum(key.startswith("by_round/") for key in metrics) == 6
    assert "<b>" not in mlflow_client.get_run(result["run_id"]).data.tags["mlflow.note.content"]
    with downloaded(result["run_id"]) as folder:
        assert flce.load_valuation(folder).contributions == result["contributions"]
        cells = pd.read_csv(folder / "contributions.csv", dtype=str, keep_default_na=False).client
    assert set(cells) == {"Hôpital St-Jean (Paris)", "'=1+1", "<b>x</b>", "007", "NA", "$x^$"}


@given(st.sets(st.text(max_size=300) | st.sampled_from(["a/b", "a?b", "A_b", "..", "a_b-2", ""]), max_size=8))
def test_any_names_become_distinct_valid_keys(names):
    keys = _keyed(dict.fromkeys(names))
    assert len({key.casefold() for key in keys}) == len(names)
    for key in keys:
        _validate_metric_name(f"contribution/{key}")


def test_a_failed_run_says_why(mlflow_client, flce_error):
    flce_error(f"{SMALL} --method shapley --budget 3")
    (failed,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("flce").experiment_id])
    assert failed.info.status == "FAILED"
    assert "budget is 3" in failed.data.tags["flce.error"]


def test_saved_results_can_be_logged_later(mlflow_client, flce_json):
    result = flce_json(f"{SMALL} --no-tracking --output saved --pot 100")
    assert run(["log", "saved", "--experiment", "later"]) == 0
    (logged,) = mlflow_client.search_runs([mlflow_client.get_experiment_by_name("later").experiment_id])
    assert logged.data.metrics["contribution/c1"] == result["contributions"]["c1"]
    assert logged.data.metrics["payout/c1"] == float(result["payouts"]["c1"])


@pytest.mark.parametrize("scheme", ["http", "postgresql"])
def test_a_store_that_is_down_is_refused_before_any_training(scheme, monkeypatch, flce_error):
    address = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"{scheme}://flce:secret@{address}")
    message = flce_error(SMALL)
    assert address in message
    assert "--no-tracking" in message
    assert "secret" not in message
    assert not Path("cache/utilities.sqlite").exists()


def test_runs_of_a_silent_machine_are_ended_and_living_ones_are_not(mlflow_client):
    with start_run("living", "test") as living:
        elsewhere = {orphans.PROCESS_TAG: json.dumps(["another host", 1, 0])}
        silent = mlflow_client.create_run(living.experiment_id, start_time=1000, tags=elsewhere)
        recent = mlflow_client.create_run(living.experiment_id, tags={orphans.PROCESS_TAG: '["third", 1, 0]'})
        foreign = mlflow_client.create_run(living.experiment_id, start_time=1000)
        with start_run("next", "test"):
            ids = [living.id, *(other.info.run_id for other in (recent, foreign, silent))]
            assert [mlflow_client.get_run(i).info.status for i in ids] == ["RUNNING"] * 3 + ["KILLED"]
