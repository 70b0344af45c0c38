"""Real kills, races, dead servers and full disks."""

import getpass
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from flce.evaluators.federated import FederatedEvaluator
from flce.pipelines import cli
from tests.processes import finish, free_port, run_flce, start, start_flce, wait_until, web_server

pytestmark = pytest.mark.slow
ESTIMATE = "estimate --dataset tictactoe --clients 5 --rounds 3 --precision off"
TUNE = "tune --dataset tictactoe --clients 3 --rounds 3 --trials 4"
STUDY = """
description: Two seeds.
design: removal
datasets: [tictactoe]
seeds: 2
settings: {clients: 3, rounds: 2}
variants: [shapley]
"""
STOPS = pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])


def stalling(line, after):
    """Run a command in chunks of 8 coalitions, and hang inside the training that follows `after` others."""
    from flce.federated.coordinator import Coordinator

    play, trainings = Coordinator.play_several, []

    def play_or_hang(self, params, state, coalitions, numbers):
        trainings.extend([None] * (1 in numbers))
        if len(trainings) > after and not Path("go on").exists():
            Path("stalled").touch()
            wait_until(Path("go on").exists)
        return play(self, params, state, coalitions, numbers)

    Coordinator.play_several, FederatedEvaluator.capacity = play_or_hang, 8
    run_flce(f"{line} --threads 1 --json")


def stall(line, after):
    process = start(stalling, line, after)
    wait_until(lambda: Path("stalled").exists() or not process.is_alive())
    assert process.is_alive(), Path("flce.err").read_text()
    return process


def interrupt(line, after, stop, status):
    os.kill((process := stall(line, after)).pid, stop)
    assert finish(process) == status
    assert "Traceback" not in Path("flce.err").read_text()


def statuses(client):
    runs = client.search_runs([client.get_experiment_by_name("flce").experiment_id])
    return sorted(run.info.status for run in runs)


@STOPS
def test_a_stopped_estimate_retrains_only_unfinished_chunks(stop, status, mlflow_client, flce_json):
    interrupt(ESTIMATE, 2, stop, status)
    resumed = flce_json(ESTIMATE)
    assert resumed["trained"] == 31 - 16
    assert resumed["contributions"] == flce_json(f"{ESTIMATE} --no-cache --no-tracking")["contributions"]
    assert statuses(mlflow_client) == ["FINISHED", "KILLED"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9)])
def test_a_stopped_study_ends_as_an_unbroken_one(stop, status, mlflow_client, flce_json, monkeypatch):
    interrupt(TUNE, 2, stop, status)
    flce_json(f"{TUNE} --output resumed")
    assert statuses(mlflow_client) == ["FINISHED"] * 5 + ["KILLED"] * 2
    monkeypatch.setenv("FLCE_CACHE_DIR", "other")
    flce_json(f"{TUNE} --no-tracking --output unbroken")
    resumed, unbroken = (
        pd.read_csv(f"{name}/trials.csv").drop(columns="number") for name in ("resumed", "unbroken")
    )
    assert resumed.state.tolist() == ["COMPLETE", "COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    pd.testing.assert_frame_equal(resumed.drop(2).reset_index(drop=True), unbroken)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130)])
def test_a_stopped_benchmark_ends_as_an_unbroken_one(stop, status, mlflow_client, flce_json, monkeypatch):
    Path("small.yaml").write_text(STUDY)
    interrupt("benchmark small.yaml", 1, stop, status)
    flce_json("benchmark small.yaml --output resumed")
    assert "RUNNING" not in statuses(mlflow_client)
    monkeypatch.setenv("FLCE_CACHE_DIR", "other")
    flce_json("benchmark small.yaml --no-tracking --output unbroken")
    resumed, unbroken = (pd.read_csv(f"{name}/small/curves.csv") for name in ("resumed", "unbroken"))
    pd.testing.assert_frame_equal(resumed, unbroken)


def test_four_processes_start_at_once_on_a_fresh_cache_store_and_study():
    from mlflow import MlflowClient

    processes = [start_flce(f"{TUNE} --threads 1 --json", name) for name in "abcd"]
    assert [finish(process) for process in processes] == [0] * 4, [
        Path(f"{n}.err").read_text() for n in "abcd"
    ]
    results = [json.loads(Path(f"{name}.out").read_text()) for name in "abcd"]
    assert all(result["trials"] == 4 and result["test"] == results[0]["test"] for result in results)
    assert not any("Warning" in Path(f"{name}.err").read_text() for name in "abcd")
    assert statuses(MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")) == ["FINISHED"] * 8


def on_a_full_disk(line):
    """No file can grow past 2,000 bytes, as the kernel enforces it. The output goes through a pipe."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    copier = subprocess.Popen("cat > flce.out", shell=True, stdin=subprocess.PIPE)
    notes = subprocess.Popen("cat > flce.err", shell=True, stdin=subprocess.PIPE)
    os.dup2(copier.stdin.fileno(), 1)
    os.dup2(notes.stdin.fileno(), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000))
    raise SystemExit(cli.run(line.split()))


def test_a_full_disk_loses_neither_the_result_nor_the_cache(flce_json):
    flce_json(f"{ESTIMATE} --method leave-one-out --no-tracking")
    assert finish(start(on_a_full_disk, f"{ESTIMATE} --threads 1 --no-tracking --output out --json")) == 2
    wait_until(lambda: Path("flce.out").read_text().endswith("}\n"))
    notes = Path("flce.err").read_text()
    assert "Going on without it" in notes
    assert "could not be written" in notes
    later = flce_json(f"{ESTIMATE} --no-tracking")
    assert later["contributions"] == json.loads(Path("flce.out").read_text())["contributions"]
    assert later["trained"] == 31 - 6


@pytest.fixture
def postgresql():
    pytest.importorskip("psycopg2")
    found = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if found is None:
        pytest.skip("needs PostgreSQL's server programs")
    programs, port = Path(found).parent, free_port()
    user = "postgres" if os.geteuid() == 0 else getpass.getuser()  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user)

        def call(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "-U", "flce", "-A", "trust", "-E", "UTF8", "--no-sync")
        call("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        yield f"postgresql+psycopg2://flce@127.0.0.1:{port}/postgres"
        call("pg_ctl", "-m", "immediate", "stop")


def test_a_server_on_postgresql_that_dies_midway_loses_nothing(postgresql, flce_json, monkeypatch):
    from mlflow import MlflowClient

    from flce.pipelines.commands.ui import QUIET

    port = free_port()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # The server will not come back.
    for name, value in {**QUIET, "MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"}.items():
        monkeypatch.setenv(name, value)
    server = [
        "mlflow",
        "server",
        "--host=127.0.0.1",
        f"--port={port}",
        "--workers=1",
        f"--backend-store-uri={postgresql}",
    ]
    with web_server(server, port) as kill_server:
        healthy = flce_json(f"{ESTIMATE} --no-cache")
        assert "utilities.parquet" in [file.path for file in MlflowClient().list_artifacts(healthy["run_id"])]
        process = stall(ESTIMATE, 1)
        kill_server()
    Path("go on").touch()
    assert finish(process) == 0
    result = json.loads(Path("flce.out").read_text())
    assert (result["contributions"], result["run_id"]) == (healthy["contributions"], None)
    (kept,) = Path().glob("flce-2*")
    assert f"flce log {kept}" in Path("flce.err").read_text()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgresql)
    assert cli.run(["log", str(kept), "--experiment", "later"]) == 0
    client = MlflowClient(postgresql)
    (logged,) = client.search_runs([client.get_experiment_by_name("later").experiment_id])
    assert logged.data.metrics["contribution/c0"] == result["contributions"]["c0"]
