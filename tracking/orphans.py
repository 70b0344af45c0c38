"""Ends the runs whose process was killed, which MLflow would show as running for ever."""

import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from flce.tracking.store import Store

PROCESS_TAG = "flce.process"
HEARTBEAT_TAG = "flce.heartbeat"
HEARTBEAT_SECONDS = 60
SILENCE_SECONDS = 15 * 60


def this_process() -> str:
    process = psutil.Process()
    return json.dumps([socket.gethostname(), process.pid, round(process.create_time())])


@contextmanager
def heartbeat(store: Store, run_id: str) -> Iterator[None]:
    """Show other machines, which cannot see this process, that its runs are alive."""
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(HEARTBEAT_SECONDS):
            store.attempt("set_tag", run_id, HEARTBEAT_TAG, str(round(time.time())))

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def end_orphans(store: Store, experiment_id: str) -> None:
    running = store.call("search_runs", [experiment_id], "attributes.status = 'RUNNING'") or []
    for owner in {run.data.tags.get(PROCESS_TAG) for run in running} - {None}:
        runs = [run for run in running if run.data.tags.get(PROCESS_TAG) == owner]
        last_heard = max(float(run.data.tags.get(HEARTBEAT_TAG, run.info.start_time / 1000)) for run in runs)
        if not is_alive(owner, last_heard):
            for run in runs:
                store.attempt("set_terminated", run.info.run_id, "KILLED")  # It may be another account's run.


def is_alive(owner: str, last_heard: float) -> bool:
    """Whether a process, as `this_process` named it, still runs."""
    host, pid, created = json.loads(owner)
    if host != socket.gethostname():
        return time.time() - last_heard < SILENCE_SECONDS
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - created) < 5 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
