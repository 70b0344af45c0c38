"""A real scheduler and worker processes on loopback."""

import os
import signal
import time
from concurrent.futures import CancelledError
from pathlib import Path

import pandas as pd
import pytest

import flce
from flce.core.features import OFFERS, refusal
from flce.core.paths import cache_dir
from flce.core.progress import Progress
from flce.evaluators.cluster.connection import Cluster
from flce.settings import Settings
from flce.training.execution import Execution
from flce.valuing.runner import MethodRunner
from tests.federations import make_federation
from tests.processes import free_port, start, wait_until
from tests.sources.pairs import check_pair

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow
FEDERATION = make_federation(sizes=(40, 25, 10, 30, 18, 22))
SETTINGS = {"rounds": 3, "threads": 1, "utility": "log-loss"}


def serve(kind, port):
    import asyncio
    import logging

    from flce.evaluators import federated as chunks

    async def main():
        if kind == "scheduler":
            node = distributed.Scheduler(
                host="127.0.0.1", port=port, dashboard_address="127.0.0.1:0", dashboard=False
            )
        else:
            node = distributed.Worker(
                f"tcp://127.0.0.1:{port}", host="127.0.0.1", nthreads=1, dashboard_address="127.0.0.1:0"
            )
        await (await node).finished()

    def train_or_hang(*arguments, train=chunks.FederatedEvaluator.train, **options):
        if Path(f"hang-{os.getpid()}").exists():
            Path("stalled").touch()
            time.sleep(600)
        return train(*arguments, **options)

    logging.disable(logging.WARNING)
    os.environ["FLCE_CACHE_DIR"] = "workers-cache"
    chunks.FederatedEvaluator.train, chunks.FederatedEvaluator.capacity = train_or_hang, 8
    asyncio.run(main())


@pytest.fixture
def cluster():
    from flce.evaluators.cluster.connection import connect

    port = free_port()
    scheduler, *workers = (start(serve, kind, port) for kind in ("scheduler", "worker", "worker"))
    address = f"tcp://127.0.0.1:{port}"
    try:
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield address, client, workers
        connect(address).close()
    finally:
        for process in (*workers, scheduler):
            process.kill()


def shared_data(client):
    return client.run(lambda dask_worker: sum(name.startswith("flce ") for name in dask_worker.plugins))


def test_chunks_repeats_rounds_and_trials_equal_a_local_run(cluster, flce_json, monkeypatch):
    address, client, _ = cluster
    for settings in ({}, {"repeats": 3, "method": "leave-one-out", "seed": 9}, {"method": "multi-round"}):
        remote = flce.estimate(FEDERATION, scheduler=address, **SETTINGS, **settings)
        local = flce.estimate(FEDERATION, cache=False, **SETTINGS, **settings)
        assert (remote.contributions, remote.trained) == (local.contributions, local.trained)
        assert (remote.record.curve, remote.engine) == (local.record.curve, "compiled")
    assert list(shared_data(client).values()) == [1, 1]
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert flce.estimate(FEDERATION, **SETTINGS).trained == 0

    tune = "tune --dataset tictactoe --clients 3 --rounds 3 --trials 4 --no-tracking"
    flce_json(f"{tune} --scheduler {address} --output remote")
    monkeypatch.setenv("FLCE_CACHE_DIR", "other")
    flce_json(f"{tune} --output local")
    pd.testing.assert_frame_equal(pd.read_csv("remote/trials.csv"), pd.read_csv("local/trials.csv"))
    assert not Path("workers-cache").exists()

    with pytest.raises(flce.InputError, match="diverged"):
        flce.estimate(make_federation("regression"), lr=1e30, rounds=3, scheduler=address, repeats=2)


def test_a_result_that_is_asked_for_as_the_connection_closes_ends_in_an_error(cluster):
    connection = Cluster(cluster[0])
    task = connection.client.submit(time.sleep, 0)
    connection.close()
    with pytest.raises(CancelledError):
        task.result(timeout=20)


def test_every_source_that_can_use_a_cluster_gives_the_pooled_answer(cluster):
    for kind in (kind for kind in OFFERS if not refusal(kind, "cluster")):
        check_pair(kind, "cluster", f"--scheduler {cluster[0]} --no-cache")


def test_study_cells_equal_a_local_runs(cluster, flce_json):
    address, client, _ = cluster
    study = "benchmark robustness --dataset tictactoe --seeds 1 --clients 3 --rounds 2 --partition label"
    flags = "--variants shapley,individual --no-tracking"
    flce_json(f"{study} {flags} --scheduler {address} --output remote")
    flce_json(f"{study} {flags} --no-cache --output local")
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{f}/robustness/scores.csv") for f in ("remote", "local")))
    assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_worker_killed_midway_costs_nothing(cluster):
    address, client, (victim, _) = cluster

    class Killer(Progress):
        def advance(self, steps):
            if victim.is_alive():
                wait_until(Path("stalled").exists)
                os.kill(victim.pid, signal.SIGKILL)
                victim.join()

    Path(f"hang-{victim.pid}").touch()
    remote = MethodRunner(FEDERATION, Settings(scheduler=address, **SETTINGS), Killer()).value("shapley")
    assert len(client.nthreads()) == 1
    assert remote.trained == 63
    assert remote.contributions == flce.estimate(FEDERATION, cache=False, **SETTINGS).contributions
    assert (cache_dir() / "utilities.sqlite").exists()


def test_a_scheduler_that_is_down_is_named(monkeypatch):
    monkeypatch.setattr("flce.evaluators.cluster.connection.CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    with pytest.raises(flce.InputError, match=f"Cannot reach a Dask scheduler at {address}"):
        flce.estimate(FEDERATION, scheduler=address)


def test_each_worker_of_a_host_gets_its_own_gpu():
    from flce.evaluators.cluster.worker import worker_device

    assert [worker_device(Execution(), place, 2) for place in range(3)] == ["auto:0", "auto:1", "auto:0"]
    assert worker_device(Execution(device="cuda"), 1, 2) == "cuda:1"
    assert worker_device(Execution(), 1, 0) == "auto"
    assert worker_device(Execution(device="cpu"), 1, 2) == "cpu"


def test_a_scheduler_or_worker_without_this_flce_is_named(cluster):
    address, client, _ = cluster

    def pretend(installed):
        """Hide flce from this process or fake its version. With "real", undo both."""
        import importlib.metadata
        import sys

        real = vars(sys).setdefault("before_pretending", (sys.modules["flce"], importlib.metadata.version))
        sys.modules["flce"] = None if installed is None else real[0]
        importlib.metadata.version = real[1] if installed == "real" else lambda _: installed

    worker = min(client.nthreads())
    nodes = {
        f"scheduler at {address}": lambda installed: client.run_on_scheduler(pretend, installed),
        f"worker at {worker}": lambda installed: client.run(pretend, installed, workers=[worker]),
    }
    for node, install in nodes.items():
        for installed, problem in ((None, "does not have flce"), ("0.0.1", "has flce 0.0.1")):
            install(installed)
            with pytest.raises(flce.InputError, match=f"{node} {problem}. Install"):
                flce.estimate(FEDERATION, scheduler=address, **SETTINGS)
        install("real")
    assert flce.estimate(FEDERATION, scheduler=address, **SETTINGS).trained == 63
