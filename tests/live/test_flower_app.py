"""The folder that `flce app` writes, and its commands over a grid in this process."""

import json
import shlex
import shutil
import sys
import tomllib
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.live.flower import FakeGrid, quick_flower  # noqa: F401  isort: skip

import flce
from flce.pipelines.cli import flce as commands
from flce.pipelines.cli import run
from flce.pipelines.deployment.flower_apps import CommandFailed, run_on_grid, server_app
from tests.live.sites import make_site, write_files

APP = "app valuation --sites 3 --target y"
QUICK = "--rounds 2 --lr 0.05 --threads 1 --utility log-loss --no-tracking --no-flags"
NETS = """
from torch import nn

def Net(n_features, n_outputs):
    return nn.Linear(n_features, n_outputs)
"""


def write_app(flags=""):
    assert run(shlex.split(f"{APP} {flags}")) == 0


def run_config():
    return tomllib.loads(Path("valuation/pyproject.toml").read_text("utf-8"))["tool"]["flwr"]["app"]["config"]


def flwr_run(grid, **overrides):
    """As Flower does, run a copy of the app from another working folder."""
    config = run_config() | overrides
    with chdir(installed := shutil.copytree("valuation", Path("installed").absolute(), dirs_exist_ok=True)):
        return run_on_grid(grid, config, installed / "settings.yaml")


def grid_of(files, **policy):
    return FakeGrid([make_site(file.absolute(), **policy).answer for file in files])


@pytest.mark.slow
def test_one_app_estimates_verifies_and_compares(capsys):
    files, (held,) = write_files(), write_files(sizes={"held": 70}, seed=1)
    write_app(f"{QUICK} --test held.csv --output result --method shapley")
    assert flwr_run(grid := grid_of(files)) == 0
    assert "north" in capsys.readouterr().out
    pooled = flce.estimate(
        flce.load_table(files, target="y", test=held), rounds=2, lr=0.05, utility="log-loss"
    )
    saved = json.loads(Path("result/valuation.json").read_text())
    assert saved["contributions"] == pytest.approx(pooled.contributions, abs=1e-5)

    assert flwr_run(grid, command="compare --methods shapley,leave-one-out --json") == 0
    assert len(json.loads(capsys.readouterr().out)["results"]) == 2

    write_app("--rounds 9 --threads 1 --test held.csv")  # A result is verified under its own settings.
    capsys.readouterr()
    assert flwr_run(grid, command="verify result --json") == 0
    checks = {check["name"]: check["status"] for check in json.loads(capsys.readouterr().out)["checks"]}
    assert checks["Retraining"] == "passed"
    write_files(sizes={"north": 150}, seed=5)
    assert flwr_run(grid, command="verify result") != 0


def test_an_own_model_is_imported_from_the_folder_where_the_app_was_written(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("flower_nets.py").write_text(NETS)
    write_app(f"{QUICK} --model flower_nets:Net --json")
    del sys.modules["flower_nets"]
    sys.path.remove(str(Path.cwd()))
    capsys.readouterr()
    assert flwr_run(grid_of(write_files(), allow_model="flower_nets:Net")) == 0
    del sys.modules["flower_nets"]
    assert json.loads(capsys.readouterr().out)["settings"]["model"] == "flower_nets:Net"


def test_a_command_that_fails_fails_the_run(capsys):
    write_app(f"{QUICK} --timeout 0.01")
    with pytest.raises(CommandFailed, match="status 2"):
        server_app(Path("valuation/settings.yaml"))(FakeGrid([]), SimpleNamespace(run_config=run_config()))
    assert "Only 0 of 3 sites joined" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"command": "ui"}, "Give estimate, compare or verify"),
        ({"command": "verify 'result"}, "Give estimate, compare or verify"),
        ({"workdir": "lost"}, "Set workdir"),
        ({"sites": 1}, "Bad sites"),
    ],
)
def test_a_bad_run_config_is_explained(capsys, overrides, message):
    write_app()
    assert flwr_run(FakeGrid([]), **overrides) == 2
    assert message in capsys.readouterr().err


def test_the_command_gets_from_the_app_what_it_would_get_from_the_flags(monkeypatch):
    flags = (
        "--ignore no --ignore 'a: b' --positive 007 --missing -999 --json --no-cache --pot 100.10 "
        "--strategy fedprox --strategy-option mu=1e-05"
    )
    write_app(flags)
    received = []
    monkeypatch.setattr(commands.get_command(None, "estimate"), "_function", received.append)
    assert flwr_run(FakeGrid([])) == run(shlex.split(f"estimate --live flower --target y {flags}")) == 0
    by_app, by_flags = (
        {k: list(v) if isinstance(v, tuple) else v for k, v in got.items()} for got in received
    )
    assert by_app == by_flags


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("app valuation --target y", "the number of sites"),
        ("app valuation --sites 3", "--target"),
        (f"{APP} --data north.csv", "No such option"),
        (f"{APP} --rounds 0", "Bad rounds"),
        (f"{APP} --method shaply", "Did you mean"),
        (f"{APP} --strategy fedavgg", "Did you mean"),
        (f"{APP} --utility acuracy", "Did you mean"),
        (f"{APP} --model lost:Net", "Importing the model"),
        (f"{APP} --pot much", "much"),
        (f"{APP} --test held.csv --weighting site", "Give either"),
        (f"{APP} --positive null", "would set nothing"),
    ],
)
def test_bad_flags_write_nothing(flce_error, line, message):
    assert message in flce_error(line)
    assert not Path("valuation").exists()


def test_it_replaces_its_own_files_and_no_others(flce_error):
    write_app("--rounds 5")
    Path("valuation/notes.txt").write_text("mine")
    write_app("--rounds 6")
    Path("valuation/README.md").write_text("mine")
    assert "README.md was not written by flce app" in flce_error(f"{APP} --rounds 7")
    assert "rounds: '6'" in Path("valuation/settings.yaml").read_text()
    assert [Path("valuation", name).read_text() for name in ("notes.txt", "README.md")] == ["mine"] * 2
