"""The project as others get it: from a git URL, as a wheel, and through `mlflow run`."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from flce.pipelines.cli import flce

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

    call(sys.executable, "-m", "pip", "install", *offline, "--target", "site", wheel)
    environment = {**os.environ, "PYTHONPATH": str(Path("site").absolute())}
    assert "site/flce" in call(sys.executable, "-c", "import flce; print(flce.__file__)", env=environment)
    line = "estimate --dataset tictactoe --clients 3 --engine batched --precision off"
    line += " --no-tracking --output out --json"
    assert json.loads(call("site/bin/flce", *line.split(), env=environment))["trained"] == 7


def test_mlflow_runs_an_entry_point_from_a_git_url(repository, mlflow_client):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    parameters = [
        f"-P{pair}" for pair in ("clients=3", "rounds=2", "local_epochs=2", "engine=batched", "repeats=2")
    ]
    launch = ["run", repository.as_uri(), "-e", "estimate", "--env-manager=local", *parameters]
    call(sys.executable, "-m", "mlflow", *launch, env=environment)
    (run,) = mlflow_client.search_runs(["0"])
    assert run.info.status == "FINISHED"
    assert (run.data.params["settings.local_epochs"], run.data.metrics["cost/evaluations"]) == ("2", 14)
    assert run.data.params["test_set.folds"] == "5"
    assert "valuation.json" in [file.path for file in mlflow_client.list_artifacts(run.info.run_id)]


def test_every_entry_point_is_a_command_that_takes_its_arguments():
    for name, entry in yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"].items():
        launcher, _, line = entry["command"].partition(" flce.pipelines ")
        command, *arguments = line.format(study="effectiveness", config="configs/demo.yaml").split()
        assert (launcher, command) == ("python -m", "estimate" if name == "main" else name)
        config = flce.get_command(None, command).make_context(command, arguments).params["config"]
        assert config is None or (ROOT / config).is_file()
