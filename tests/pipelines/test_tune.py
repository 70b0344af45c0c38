import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from flce.core.paths import cache_dir
from flce.data.federation import Samples
from flce.data.load.federation import load_federation
from flce.pipelines.cli import run

DATA = "--dataset tictactoe --clients 3"
TUNE = f"tune {DATA} --rounds 6"


@pytest.fixture(autouse=True)
def few_test_seeds(monkeypatch):
    monkeypatch.setattr("flce.pipelines.tuning.run.TEST_SEEDS", 2)


def trials(folder):
    return pd.read_csv(Path(folder, "trials.csv"))


@pytest.mark.charts
@pytest.mark.slow
def test_a_study_is_logged_and_then_used(mlflow_client, flce_json):
    tuned = flce_json(f"{TUNE} --trials 4")
    assert tuned["untuned"] == {"lr": 0.008, "hidden": 16, "batch_size": 16, "local_epochs": 1}
    assert tuned["validation"]["tuned"] > tuned["validation"]["untuned"]
    parent = mlflow_client.get_run(tuned["run_id"])
    children = mlflow_client.search_runs(
        [parent.info.experiment_id], f"tags.`mlflow.parentRunId` = '{tuned['run_id']}'"
    )
    assert (
        max(child.data.metrics["validation/accuracy"] for child in children) == tuned["validation"]["tuned"]
    )
    assert len(children) == 4
    files = {artifact.path for artifact in mlflow_client.list_artifacts(tuned["run_id"])}
    assert files == {"best.yaml", "trials.csv", "history.png", "importance.png"}

    (best,) = (child for child in children if child.info.run_name.endswith("(best)"))
    assert best.info.run_name == f"trial {tuned['recommended_trial']} (best)"
    assert tuned["recommended"] == tuned["best"]

    printed = flce_json(f"estimate {DATA} --tuned")
    assert printed["settings"].items() >= {**tuned["best"], "rounds": 6, "tuned": tuned["study"]}.items()
    assert best.info.run_id in mlflow_client.get_run(printed["run_id"]).data.tags["mlflow.note.content"]
    other_split = flce_json(f"estimate {DATA} --partition label --tuned --hidden 3 --no-tracking")["settings"]
    assert (other_split["lr"], other_split["hidden"]) == (tuned["best"]["lr"], 3)


@pytest.mark.slow
def test_the_search_never_sees_the_test_set(flce_json, monkeypatch):
    honest = flce_json(f"{TUNE} --trials 3 --no-tracking")

    def with_flipped_test_set(*arguments, **options):
        federation = load_federation(*arguments, **options)
        return replace(federation, test=Samples(federation.test.features, 1 - federation.test.targets))

    monkeypatch.setattr("flce.data.load.federation.load_federation", with_flipped_test_set)
    flipped = flce_json(f"{TUNE} --trials 3 --no-tracking --output flipped")
    assert (flipped["best"], flipped["validation"]) == (honest["best"], honest["validation"])
    assert flipped["test"]["tuned"] < 0.5 < honest["test"]["tuned"]

    # On flipped labels the better model scores worse, so it is not recommended.
    assert flipped["recommended"] == flipped["untuned"] != flipped["best"]
    assert "lr: 0.008" in Path("flipped/best.yaml").read_text()
    assert flce_json(f"estimate {DATA} --tuned --no-tracking")["settings"]["lr"] == 0.008


@pytest.mark.slow
def test_a_continued_study_equals_an_unbroken_one_and_prunes(flce_json, monkeypatch):
    flce_json(f"{TUNE} --trials 12 --no-tracking --output unbroken")
    monkeypatch.setenv("FLCE_CACHE_DIR", "other")
    flce_json(f"{TUNE} --trials 5 --no-tracking")
    assert flce_json(f"{TUNE} --trials 12 --no-tracking --output continued")["pruned"] > 0
    pd.testing.assert_frame_equal(trials("continued"), trials("unbroken"))


@pytest.mark.slow
def test_workers_share_the_trials_without_repeating_one(flce_json):
    flce_json(f"{TUNE} --trials 5 --workers 3 --no-tracking --output out")
    assert trials("out").params_lr.nunique() == len(trials("out")) == 5


@pytest.mark.slow
def test_a_models_arguments_can_be_tuned(flce_json):
    Path("tuned_nets.py").write_text(
        "from torch import nn\n"
        "def net(n_features, width=2):\n"
        "    return nn.Sequential(nn.Linear(n_features, width), nn.Tanh(), nn.Linear(width, 1))\n"
    )
    Path("space.yaml").write_text("hidden: [4, 8]\nmodel_options:\n  width: {low: 8, high: 30}\n")
    own = f"{DATA} --max-rows 300 --model tuned_nets:net --rounds 2 --utility log-loss --no-tracking"
    own += " --engine reference"  # The compiled engine would first compile its kernels for such a model.
    tuned = flce_json(f"tune {own} --space space.yaml --trials 3")
    assert tuned["untuned"] == {"model_options.width": 2}
    used = flce_json(f"estimate {own} --tuned")["settings"]
    assert used["model_options"] == {"width": tuned["best"]["model_options.width"]}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("learning_rate: [1]", "Unknown setting to tune"),
        ("lr: {low: 0.1, high: 0.01}", "low is above high"),
        ("lr: 0.1", "a list of choices"),
        ("hidden: [0, 4]", "Bad hidden"),
        ("rounds: [2, 4]", "is fixed"),
    ],
)
def test_a_bad_space_is_named(space, message, flce_error):
    Path("space.yaml").write_text(space)
    assert message in flce_error(f"{TUNE} --space space.yaml --no-tracking")


def test_a_study_of_format_1_is_still_found(flce_json):
    fixtures = Path(__file__).parents[1] / "fixtures"
    cache_dir().mkdir()
    shutil.unpack_archive(fixtures / "study-1.zip", cache_dir())
    used = flce_json(f"estimate {DATA} --tuned --no-tracking")["settings"]
    assert used.items() >= {"rounds": 2, "hidden": 5, "lr": 0.008}.items()


@pytest.mark.slow
def test_a_campaign_goes_on_past_a_data_set_that_fails(mlflow_client, capsys):
    line = (
        "campaign --datasets creditcard,tictactoe --clients 3 --rounds 3 --trials 2 --methods shapley --json"
    )
    assert run([*line.split(), "--threads", "1"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert list(printed["failures"]) == ["creditcard"]
    steps = printed["datasets"]["tictactoe"]
    assert steps["compare"]["results"][0]["settings"]["tuned"] == steps["tune"]["study"]


def test_tuned_takes_the_study_that_was_run_last(flce_json):
    first, _, _ = (flce_json(f"tune {DATA} --rounds {n} --trials 1 --no-tracking") for n in (2, 3, 2))
    assert flce_json(f"estimate {DATA} --tuned --no-tracking")["settings"]["tuned"] == first["study"]
