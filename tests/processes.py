"""Real processes to kill, and servers on loopback."""

import multiprocessing.forkserver
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

# Children are forked from a server that has done the slow imports once.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "flce.live.transports.processes",
        "flce.engines.compiled.engine",
        "flce.pipelines.tuning.run",
        "mlflow",
        "distributed",
    ]
)
# A process has one such server. Live clients would replace this list with their shorter one.
multiprocessing.forkserver.set_forkserver_preload = lambda _: None


def start(function, *arguments):
    """Call a function in a process of its own, with this one's folder and environment."""
    process = CONTEXT.Process(target=_child, args=(dict(os.environ), Path.cwd(), function, arguments))
    process.start()
    return process


def start_flce(line, name="flce"):
    """Start a command line whose output goes to NAME.out and NAME.err."""
    return start(run_flce, line, name)


def _child(environment, folder, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    function(*arguments)


def run_flce(line, name="flce"):
    from flce.pipelines.cli import main

    for descriptor, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{name}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = ["flce", *shlex.split(line)]
    main()


def finish(process):
    process.join(300)
    process.kill()
    return process.exitcode


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def web_server(arguments, port):
    """Run `python -m ARGUMENTS` until it answers on a port, and yield a function that kills it."""
    with Path("server.log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", *arguments], stdout=log, stderr=log, start_new_session=True
        )

    def answers():
        assert server.poll() is None, Path("server.log").read_text()
        with suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    def kill():
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()

    try:
        wait_until(answers)
        yield kill
    finally:
        kill()
