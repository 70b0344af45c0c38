"""flce ui"""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import entry_points

import click

from flce.core.errors import InputError
from flce.pipelines.terminal.options import once
from flce.tracking.databases import sqlite_path
from flce.tracking.store import Store, tracking_uri
from flce.tracking.ui_port import UI_PORT, serving
from flce.tracking.views import latest_link, without_host

# These keep the server from contacting anything but its store.
QUIET = {"MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


@click.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65_535),
    multiple=True,
    callback=once,
    default=[UI_PORT],
    metavar="N",
    help=f"The port to serve on. [default: {UI_PORT}]",
)
def ui(port: int) -> int:
    """Serve the MLflow UI on this machine, for mlflow.db in this folder or for MLFLOW_TRACKING_URI."""
    if (path := sqlite_path(tracking_uri())) and not path.exists():
        raise InputError(f"There are no runs in {path}. Run this in the folder where you ran flce estimate.")
    store = Store()
    if store.is_server:
        click.echo(f"The tracking server has its own UI: {store.ui}")
        return 0
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise InputError(f"Port {port} is in use, perhaps by another flce ui. Choose one with --port.")
    page = f"/{without_host(latest)}" if (latest := latest_link(store)) else ""
    click.echo(f"Starting the UI at http://127.0.0.1:{port}{page} (Ctrl-C stops it).")
    arguments = ["server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    arguments.append("--uvicorn-opts=--log-level warning")
    arguments += ["--app-name", "flce"] if entry_points(group="mlflow.app", name="flce") else []
    environment = {**QUIET, "PYTHONWARNINGS": "ignore", **os.environ, "MLFLOW_BACKEND_STORE_URI": store.uri}
    command = [sys.executable, "-m", "mlflow", *arguments]
    with serving(store.uri, port), subprocess.Popen(command, env=environment) as server:
        with suppress(KeyboardInterrupt):
            return server.wait()
        server.terminate()
    return 0
