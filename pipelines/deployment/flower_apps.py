"""The ServerApp and ClientApp that the folder of `flce app` names."""

import shlex
from collections.abc import Mapping
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import yaml
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid, ServerApp

from flce.core.errors import InputError
from flce.live.connect import current_transport
from flce.live.protocol.settings import LiveSettings
from flce.live.transports.flower_grid import GridTransport
from flce.pipelines import cli
from flce.pipelines.deployment.settings import AppSettings
from flce.pipelines.estimate.settings import NOT_FOR_COMPARISONS
from flce.pipelines.settings.config import read_config
from flce.pipelines.settings.values import PATHS, Values, take

COMMANDS = ("estimate", "compare", "verify")
ONLY_FOR_ESTIMATE = {"method", "method_options", "output", *NOT_FOR_COMPARISONS}
FOR_VERIFYING = {"test", "timeout", "engine", "device", "threads"}


class CommandFailed(Exception):
    """Flower marks a run as failed only if its app raises."""


def server_app(settings: Path) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        if status := run_on_grid(grid, context.run_config, settings):
            raise CommandFailed(f"flce ended with status {status}. The lines above say why.")

    return app


def client_app() -> ClientApp:
    """Flower requires one. Only a node that was not started by `flce join` ever runs it."""
    app = ClientApp()

    @app.query("flce")
    def refuse(message: Message, context: Context) -> Message:
        reason = "This node was started with flower-supernode. Start it with flce join."
        return Message(Error(ErrorCode.LOAD_CLIENT_APP_EXCEPTION, reason), reply_to=message)

    return app


def run_on_grid(grid: Grid, run_config: Mapping[str, Any], settings: Path) -> int:
    """Run the run's command over the grid's sites, and return its exit status."""
    try:
        name, options = _command(str(run_config["command"]))
        workdir = _workdir(str(run_config["workdir"]))
        values = _settings_for(name, read_config(settings), workdir)
        n_sites = take(run_config, AppSettings).sites
        assert n_sites is not None
        transport = GridTransport(grid, n_sites, take(values, LiveSettings).timeout)
    except InputError as error:
        click.echo(f"Error: {error}", err=True)
        return 2
    token = current_transport.set(transport)
    try:
        with TemporaryDirectory() as scratch, chdir(workdir):
            config = Path(scratch, settings.name)
            config.write_text(yaml.safe_dump(values), encoding="utf-8")
            return cli.run([name, "--live", "flower", "--config", str(config), *options])
    finally:
        current_transport.reset(token)


def _command(line: str) -> tuple[str, list[str]]:
    try:
        name, *options = shlex.split(line)
    except ValueError:
        name, options = "", []
    if name not in COMMANDS:
        raise InputError(f"Bad command {line!r}. Give estimate, compare or verify RESULT, with any options.")
    return name, options


def _workdir(text: str) -> Path:
    if not (workdir := Path(text).expanduser().absolute()).is_dir():
        raise InputError(
            f"The SuperLink's machine has no folder {workdir}. Set workdir in the app's pyproject.toml "
            "to the folder in which the command is to run."
        )
    return workdir


def _settings_for(command: str, values: Values, workdir: Path) -> Values:
    """Return those of the app's settings, which are estimate's, that apply to a command."""
    if command == "verify":  # The result says how it was made, which may not be as the app would make it now.
        values = {name: values[name] for name in values.keys() & FOR_VERIFYING}
    elif command == "compare":
        values = {name: values[name] for name in values.keys() - ONLY_FOR_ESTIMATE}
    # Flower runs a copy of the app from a folder of its own, where a relative path would lead nowhere.
    return {
        name: str(workdir / Path(value).expanduser()) if name in PATHS and isinstance(value, str) else value
        for name, value in values.items()
    }
