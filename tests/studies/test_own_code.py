"""A user's own model and metric, named on the command line."""

from pathlib import Path

import pandas as pd
import pytest

from flce.pipelines.studies.grid import expand
from flce.pipelines.studies.study import read_study

STUDY = "design: removal\ndatasets: [tictactoe]\nseeds: 1\nvariants: [individual]\n"
SMALL = ["--clients", 2, "--rounds", 1, "--max-rows", 100, "--batch-size", 64]
SMALL += ["--engine", "reference"]  # The compiled engine would first compile its kernels for an own model.
CODE = """
from torch import nn

def net(n_features, width=2):
    return nn.Sequential(nn.Linear(n_features, width), nn.{activation}(), nn.Linear(width, 1))

def constant(outputs, targets):
    return {score}
"""


@pytest.fixture
def write_code(importable):
    def write_code(activation="Tanh", score=1):
        importable("study_code", CODE.format(activation=activation, score=score))

    write_code()
    return write_code


def test_an_own_model_runs_and_resumes_until_it_changes(benchmark, declare, write_code):
    def cells_run(*options):
        status, result, notes = benchmark(declare(STUDY), *SMALL, "--model", "study_code:net", *options)
        assert status == 0, notes
        return result["studies"][0]["cells"]["run"]

    assert [cells_run(), cells_run(), cells_run("--model-option", "width=3")] == [1, 0, 1]
    write_code(activation="ReLU")
    assert cells_run() == 1


def test_an_edited_metric_is_measured_again(benchmark, declare, write_code):
    for score in (3, 4):
        write_code(score=score)
        options = ["--metric", "study_code:constant", "--utility", "constant"]
        assert benchmark(declare(STUDY), *SMALL, *options)[0] == 0
        assert pd.read_csv("results/mine/scores.csv").grand_score.tolist() == [score]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model study_code:absent", "Importing the model"),
        ("--model study_code:net --model-option widht=3", "Did you mean 'width'"),
        ("--model-option width=3", "has no option 'width'"),
        ("--metric study_code:constant --utility constnat", "Did you mean 'constant'"),
    ],
)
def test_a_mistake_is_refused_before_any_work(benchmark, declare, write_code, options, message):
    status, _, notes = benchmark(declare(STUDY), *options.split())
    assert status == 2
    assert message in notes
    assert not Path("results").exists()


@pytest.mark.parametrize(
    "text",
    [
        "settings: {model: 'unasked:net'}",
        "vary: {model: [mlp, 'unasked:net']}",
        "variants: [{model: 'unasked:net'}]",
    ],
)
def test_a_model_in_the_file_never_runs_whatever_the_options(benchmark, declare, write_code, text):
    Path("unasked.py").write_text("open('ran', 'w').close()")
    study = declare(STUDY.replace("variants: [individual]", text))
    status, _, notes = benchmark(study, "--metric", "study_code:constant")
    assert status == 2
    assert "give --model unasked:net" in notes
    benchmark(study, *SMALL, "--model", "study_code:net")
    assert not Path("ran").exists()


def test_a_built_in_models_cell_keeps_its_released_key(declare, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0.1.0")
    (cell,) = expand(read_study(declare(f"{STUDY}conventions: paper\n")))
    assert cell.key == "6645e2531d06e7b32bb15a1eb98e200377777e7ed54c4673ccd9608c820842ac"
