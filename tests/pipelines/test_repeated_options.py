"""A flag that is given twice never loses a value in silence."""

import shlex
from pathlib import Path

import pytest

GAME = "estimate --utilities game.csv --no-tracking"


@pytest.fixture(autouse=True)
def game(isolated):
    Path("game.csv").write_text("coalition,utility\na,1\nb,2\na+b,5\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "estimate --dataset tictactoe --attack flip --attacker c0 --attack free-ride --attacker c1",
            "--attack takes one value, but is given as 'flip' and as 'free-ride'",
        ),
        (f"{GAME} --pot=10 --pot 20", "--pot takes one value"),
        (f"{GAME} --tracking", "Both --tracking and --no-tracking"),
        (f"{GAME} --cache true --cache false", "Both --cache and --no-cache"),
        (f"{GAME} --method-option a=1 --method-option a=2", "--method-option a takes one value"),
        (f"{GAME} --config a.yaml --config b.yaml", "--config takes one value"),
        ("compare --local-epochs 1 --local_epochs 2", "--local-epochs takes one value"),
        ("tune --trials 1 --trials 2", "--trials takes one value"),
        ("report a --result b", "RESULT takes one value"),
        ("benchmark efficiency --study no-such-study", "no-such-study"),
        ("log . --experiment a --experiment b", "--experiment takes one value"),
        ("ui --port 5001 --port 5002", "--port takes one value"),
    ],
)
def test_two_values_are_refused(flce_error, line, message):
    assert message in flce_error(line)


def test_a_config_cannot_switch_a_setting_on_and_off(flce_error):
    Path("run.yaml").write_text("cache: true\nno_cache: true")
    assert "cache both on and off" in flce_error(f"{GAME} --config run.yaml")


def test_the_same_value_twice_is_harmless(flce_json):
    assert flce_json(f"{GAME} --pot 5 --pot 5 --no-tracking")["payouts"] == {"a": "2.00", "b": "3.00"}


@pytest.mark.parametrize("entry", ["main", "estimate", "compare", "tune"])
def test_a_config_given_to_mlflow_run_replaces_the_demo(entry):
    from mlflow.projects._project_spec import load_project

    point = load_project(str(Path(__file__).parents[2])).get_entry_point(entry)
    for given, config in ({}, "configs/demo.yaml"), ({"config": "/my.yaml"}, "/my.yaml"):
        assert shlex.split(point.compute_command(given, None))[4:] == ["--config", config]


def test_several_files_can_share_one_flag(flce_json):
    """`mlflow run` refuses a parameter that is given twice."""
    for name in ("north", "south", "east,west"):
        Path(f"{name}.csv").write_text("dose,cured\n" + "".join(f"{i % 9},{i % 9 > 4}\n" for i in range(40)))
    line = "estimate --data north.csv,south.csv --data east,west.csv --target cured --utility data-quantity"
    assert list(flce_json(f"{line} --no-tracking")["contributions"]) == ["north", "south", "east,west"]
