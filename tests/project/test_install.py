"""The project as others get it: from a git URL, as a wheel, and through `mlflow run`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from flce.pipelines.cli import flce
from flce.tracking.valuations import downloaded
from flce.valuing.saved import load_valuation
from tests.pipelines.test_leaderboard import GLOVES

ROOT = Path(__file__).parents[2]
PROJECT = "flce pipelines tracking configs pyproject.toml README.md LICENSE MLproject conda.yaml".split()  # noqa: SIM905
pytestmark = [pytest.mark.slow, pytest.mark.skipif(shutil.which("git") is None, reason="needs git")]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    folder = tmp_path / "repository"
    folder.mkdir()
    for name in PROJECT:
        if (ROOT / name).is_dir():
            shutil.copytree(
                ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-b", "main"], ["add", "."], [*identity, "commit", "-m", "Start"]):
        call("git", *command, cwd=folder)
    return folder


def test_a_wheel_from_a_git_url_is_whole_and_runs_elsewhere(repository):
    offline = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    call(sys.executable, "-m", "pip", "wheel", *offline, f"git+{repository.as_uri()}")
    (wheel,) = Path().glob("flce-*.whl")
    expected = {
        f"{'' if folder == 'flce' else 'flce/'}{path.relative_to(repository).as_posix()}"
        for folder in PROJECT[:4]
        for path in (repository / folder).rglob("*.*")
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected

    call(sys.executable, "-m", "pip", "install", *offline, "--no-compile", "--target", "site", wheel)
    environment = {**os.environ, "PYTHONPATH": str(Path("site").absolute())}
    assert "site/flce" in call(sys.executable, "-c", "import flce; print(flce.__file__)", env=environment)
    Path("game.csv").write_text(GLOVES)
    line = "estimate --utilities game.csv --no-tracking --output out --json"
    assert json.loads(call("site/bin/flce", *line.split(), env=environment))["evaluations"] == 7
    assert "tictactoe" in call("site/bin/flce", "list", "datasets", env=environment)


def mlflow_run(project, entry_point, **parameters):
    folders = {"PATH": Path(sys.executable).parent, "PYTHONPATH": Path.cwd()}
    paths = {
        name: os.pathsep.join([str(own), *filter(None, [os.getenv(name)])]) for name, own in folders.items()
    }
    launch = ["run", project, "-e", entry_point, "--env-manager=local"]
    launch += [f"-P{name}={value}" for name, value in parameters.items()]
    return call(sys.executable, "-m", "mlflow", *launch, env=os.environ | paths)


def test_mlflow_values_several_files_by_the_default_plan_from_a_git_url(repository, mlflow_client):
    files = [Path(f"{site}.csv").absolute() for site in ("north", "south end")]
    for start, file in enumerate(files):
        doses = np.random.default_rng(start).uniform(size=100 + 50 * start)
        pd.DataFrame({"dose": doses, "cured": doses > 0.5}).to_csv(file, index=False)
    training = {"rounds": 2, "local_epochs": 2, "lr": 0.1, "engine": "batched", "threads": 1}
    mlflow_run(repository.as_uri(), "estimate", data=",".join(map(str, files)), target="cured", **training)
    (run,) = mlflow_client.search_runs(["0"])
    assert run.info.status == "FINISHED"
    with downloaded(run.info.run_id) as folder:
        valuation = load_valuation(folder)
    assert valuation.data["rows"] == {"north": 100, "south end": 150}
    assert run.data.metrics["contribution/south end"] == valuation.contributions["south end"]
    assert (run.data.params["settings.local_epochs"], run.data.params["test_set.folds"]) == ("2", "5")
    assert int(run.data.params["settings.repeats"]) > 1 and valuation.loss_without
    assert valuation.fit_to_pay


def test_mlflow_compares_a_plug_in(mlflow_client):
    """Shapley pays the right glove 2/3, so paying it everything misallocates 1/3."""
    Path("game.csv").write_text(GLOVES)
    Path("mine.py").write_text("def last(game, *, amount: float = 0.0):\n    return [0, amount, 0]\n")
    game, methods = Path("game.csv").absolute(), "shapley,mine:last"
    printed = mlflow_run(ROOT, "compare", utilities=game, methods=methods, method_option="amount=2")
    runs = {run.info.run_name: run for run in mlflow_client.search_runs(["0"])}
    assert runs["mine:last"].data.metrics["contribution/r"] == 2
    assert runs["mine:last"].data.metrics["score/misallocated"] == pytest.approx(1 / 3)
    launched = mlflow_client.get_run(runs["mine:last"].data.tags["mlflow.parentRunId"])
    assert (launched.info.status, launched.data.params["methods"]) == ("FINISHED", methods)
    assert f"/runs/{launched.info.run_id}/artifacts/comparison.html" in printed
    with downloaded(launched.info.run_id) as folder:
        assert "mine:last" in (folder / "comparison.html").read_text("utf-8")


def test_every_entry_point_is_a_command_that_takes_its_arguments():
    for name, entry in yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"].items():
        launcher, _, line = entry["command"].partition(" flce.pipelines ")
        command, *arguments = line.format(study="effectiveness", config="configs/demo.yaml").split()
        assert (launcher, command) == ("python -m", "estimate" if name == "main" else name)
        config = flce.get_command(None, command).make_context(command, arguments).params["config"]
        assert config is None or (ROOT / config).is_file()
