"""The model as part of a result: logged, sealed, replaced and reported with the rest."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from flce.data.builtin.tables import endgames
from flce.pipelines.cli import run
from tests.joint.models import clinics

pytestmark = pytest.mark.usefixtures("keeping")
ESTIMATE = "estimate --data north.csv --data south.csv --data east.csv --target y --output result"


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def test_mlflow_loads_and_registers_a_built_in_data_sets_model(flce_json, mlflow_client, monkeypatch):
    import mlflow
    from mlflow.pyfunc.scoring_server import invocations

    result = flce_json("estimate --dataset tictactoe --clients 2 --model logistic")
    assert sum(result["model"]["rows"].values()) == 958
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_client.tracking_uri)
    version = mlflow.register_model(f"runs:/{result['run_id']}/model", "boards").version
    model = mlflow.pyfunc.load_model(f"models:/boards/{version}")
    squares = [f"{row}-{side}" for row in ("top", "middle", "bottom") for side in ("left", "middle", "right")]
    boards = pd.DataFrame(endgames(), columns=[*squares, "class"])
    assert (model.predict(boards) == boards["class"]).mean() > 0.97
    asked = {"dataframe_records": boards[:1].to_dict("records"), "params": {"probabilities": True}}
    (answer,) = json.loads(invocations(json.dumps(asked), "application/json", model, None).response)[
        "predictions"
    ]
    assert answer["positive"] > answer["negative"]


def test_the_model_is_sealed_copied_and_replaced_with_the_result(flce_json, flce_error, capsys, monkeypatch):
    clinics()
    flce_json(f"{ESTIMATE} --no-tracking --model logistic")
    assert names_in("result/model") == {
        "MLmodel",
        "flce-model.json",
        "requirements.txt",
        "weights.safetensors",
    }
    with monkeypatch.context() as patch:
        patch.setattr("flce.joint.stored.ModelManifest", None)  # Nothing can be loaded now.
        assert run(["report", "result", "--pot", "9"]) == run(["report", "result", "--output", "copy"]) == 0
        assert run(["verify", "result"]) == run(["verify", "copy"]) == 0
    assert names_in("copy/model") == names_in("result/model")

    Path("copy/model/weights.safetensors").write_bytes(b"other")
    Path("copy/model/MLmodel").unlink()
    capsys.readouterr()
    assert run(["verify", "copy", "--json"]) == 1
    printed = capsys.readouterr().out
    assert "model/weights.safetensors has changed" in printed and "model/MLmodel is missing" in printed
    assert "cannot make it again" in flce_error("report copy --output third")
    shutil.rmtree("copy/model")
    assert run(["verify", "copy"]) == 0

    Path("result/model/notes.txt").write_text("mine")
    flce_json(f"{ESTIMATE} --no-tracking --model xgboost --rounds 1")
    assert names_in("result/model") == {
        "MLmodel",
        "flce-model.json",
        "requirements.txt",
        "trees.json",
        "notes.txt",
    }
    Path("result/model/notes.txt").unlink()
    assert flce_json(f"{ESTIMATE} --no-tracking --model logistic --no-keep-model")["model"] is None
    assert not Path("result/model").exists()

    Path("result/model").mkdir()
    Path("result/model/MLmodel").write_text("mine")
    assert "belongs to no result of flce" in flce_error(f"{ESTIMATE} --no-tracking")


def test_the_result_says_whose_rows_the_model_holds(flce_json):
    clinics()
    cheating = "--attack flip-labels --attacker east --attack-ratio 1 --owner plains=north,south"
    facts = flce_json(f"{ESTIMATE} --no-tracking --model logistic {cheating}")["model"]
    assert (facts["rows"], facts["flagged"]) == ({"plains": 240, "east": 60}, ["east"])
    assert "all 300 rows of plains, east. Settle the flag on east" in Path("result/report.html").read_text()
    assert not any(b"east" in path.read_bytes() for path in Path("result/model").iterdir())


def test_there_is_no_model_without_a_training_or_a_place_for_it(flce_json, flce_error):
    clinics()
    assert (
        "trains no model"
        in flce_json(f"{ESTIMATE} --no-tracking --utility data-quantity")["model"]["why_none"]
    )
    unsaved = f"{ESTIMATE.removesuffix('--output result')} --no-tracking --model logistic"
    assert flce_json(unsaved)["model"] is None
    assert "nowhere to write to" in flce_error(f"{unsaved} --keep-model")
