"""A real SuperLink on 127.0.0.1, with TLS and node authentication, and a `flce join` for each file."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import psutil

HOST = "127.0.0.1"
CONNECTION = "consortium"
ROOT = Path(__file__).resolve().parents[1]
TOOLS = ("openssl", "ssh-keygen")


class Deployment:
    """The operator works in `folder`. Each site works in a folder of its own, which holds only its file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sites: dict[str, psutil.Popen] = {}
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]

    def flwr(self, *arguments: object) -> str:
        """Run a command of Flower's as the operator, and return what it printed."""
        return self.call("flwr", *arguments)

    def run(self, app: Path, *flags: str) -> str:
        """Run an app to its end and return its output. Raises if Flower marks the run as failed."""
        output = self.flwr("run", app, CONNECTION, "--stream", *flags)
        if "Exit Code" in output:
            raise RuntimeError(output)
        return output

    def call(self, *command: object) -> str:
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "timeout": 600}
        done = subprocess.run(
            [*map(str, command)], cwd=self.folder, env=_environment(self.folder), text=True, **options
        )
        if done.returncode:
            raise RuntimeError(done.stdout)
        return str(done.stdout)


@contextmanager
def deploy(folder: Path, site_files: Sequence[Path], *join_flags: str) -> Iterator[Deployment]:
    """Follow the README that `flce app` writes. Every process is stopped at the end."""
    deployment = Deployment(folder)
    address = f"{HOST}:{deployment.port}"
    readme = files("flce.pipelines.deployment").joinpath("app_readme.md").read_text("utf-8")
    deployment.call("sh", "-ec", re.findall(r"```sh\n(openssl.*?)```", readme, re.S)[0])
    (folder / ".flwr").mkdir()
    (folder / ".flwr/config.toml").write_text(
        f'[superlink]\ndefault = "{CONNECTION}"\n[superlink.{CONNECTION}]\naddress = "{address}"\n'
        f"root-certificates = {json.dumps(str(folder / 'ca.crt'))}\n"
    )
    with ExitStack() as processes:
        command = (
            f"flower-superlink --host {HOST} --port {deployment.port} --enable-supernode-auth "
            "--ssl-ca-certfile ca.crt --ssl-certfile link.crt --ssl-keyfile link.key "
            "--disable-runtime-dependency-installation"
        )
        link = processes.enter_context(_running(command.split(), folder))
        while not _listens(deployment.port):
            if link.poll() is not None:
                raise RuntimeError((folder / "screen.log").read_text())
            time.sleep(0.1)
        for file in site_files:
            (home := folder / "sites" / file.stem).mkdir(parents=True)
            (home / file.name).write_bytes(file.read_bytes())
            deployment.call("ssh-keygen", "-t", "ecdsa", "-b", "384", "-N", "", "-f", home / "site.key")
            deployment.flwr("supernode", "register", home / "site.key.pub", CONNECTION)
            join = [sys.executable, "-m", "flce.pipelines", "join", "--data", file.name, *join_flags]
            join += [
                "--superlink",
                address,
                "--root-certificates",
                "../../ca.crt",
                "--private-key",
                "site.key",
            ]
            deployment.sites[file.stem] = processes.enter_context(_running(join, home))
        yield deployment


def _environment(home: Path) -> dict[str, str]:
    return os.environ | {
        "FLWR_HOME": str(home / ".flwr"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "MLFLOW_TRACKING_URI": f"sqlite:///{home / 'mlflow.db'}",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
    }


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False


@contextmanager
def _running(command: list[str], home: Path) -> Iterator[psutil.Popen]:
    with (home / "screen.log").open("w") as screen:
        parent = psutil.Popen(command, cwd=home, env=_environment(home), stdout=screen, stderr=screen)
    try:
        yield parent
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        parent.wait()
