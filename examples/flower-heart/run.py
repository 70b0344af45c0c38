"""Run the app on this machine: a SuperLink, a SuperNode for each hospital in data/, and `flwr run`.

Everything binds to 127.0.0.1, Flower's telemetry is off, and the servers are stopped at the end.
"""

import argparse
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

HOST = "127.0.0.1"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def serve(command: list[str], port: int, log: Path) -> Iterator[psutil.Popen]:
    with log.open("w") as output:
        address = ["--insecure", "--host", HOST, "--port", str(port)]
        server = psutil.Popen([*command, *address], stdout=output, stderr=subprocess.STDOUT)
    try:
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [server, *server.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def wait_for(server: psutil.Popen, port: int, log: Path) -> None:
    while server.poll() is None:
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.2)
    sys.exit(log.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--recording", type=Path, default="recording")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
    hospitals = sorted(path for path in Path("data").absolute().glob("*.npz") if path.stem != "test")
    if not hospitals:
        sys.exit("There is no data/ here. Run prepare.py first.")

    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        home, (link, *ports) = Path(folder), free_ports(1 + len(hospitals))
        os.environ.update(FLWR_HOME=folder, FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1")
        os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        (home / "config.toml").write_text(
            f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "{HOST}:{link}"\ninsecure = true\n'
        )
        command = ["flower-superlink", "--disable-runtime-dependency-installation"]
        wait_for(servers.enter_context(serve(command, link, home / "link.log")), link, home / "link.log")
        for hospital, port in zip(hospitals, ports, strict=True):
            config = f"name='{hospital.stem}' data='{hospital}'"
            command = ["flower-supernode", "--superlink", f"{HOST}:{link}", "--node-config", config]
            servers.enter_context(serve(command, port, home / f"{hospital.stem}.log"))

        config = (
            f"rounds={arguments.rounds} hospitals={len(hospitals)} test='{Path('data/test.npz').absolute()}' "
            f"recording='{arguments.recording.absolute()}'"
        )
        subprocess.run(["flwr", "run", Path(__file__).parent, "--stream", "--run-config", config], check=True)


if __name__ == "__main__":
    main()
