"""The four heart hospitals as separate hosts, from `flce serve` to their statements.

Each host is a network namespace, which needs Linux and root. The sites reach only the server's one port.
The first run has the defaults, and must pay what `--live local` does. The second sends messages of over
20 MB, and one hospital is killed in the middle and started again. A miss exits with 1.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.live import write_clients
from flce.core.paths import data_dir
from flce.pipelines.deployment.joining import run_site

SERVER, PORT = "10.77.0.1", 8443
FLCE = (sys.executable, "-m", "flce.pipelines")
VALUATION = ("--target", "y", "--pot", "25000", "--no-tracking")
LARGE = ("--hidden", "4096", "--rounds", "3", "--repeats", "2", "--lr", "0.003")


def ip(*arguments: object) -> None:
    subprocess.run(["ip", *map(str, arguments)], check=True)


@contextmanager
def network(n_sites: int) -> Iterator[list[str]]:
    """Yield the server's namespace and each site's. A site's only route is to the server's port."""
    server, *sites = hosts = [f"flce-{os.getpid()}-{number}" for number in range(n_sites + 1)]
    with ExitStack() as stack:
        for host in hosts:
            ip("netns", "add", host)
            stack.callback(ip, "netns", "delete", host)
        for number, site in enumerate(sites, 2):
            own, wire = f"10.77.0.{number}", f"wire{number}"
            ip("-n", server, "link", "add", wire, "type", "veth", "peer", "name", wire, "netns", site)
            for host, here, there in (server, SERVER, own), (site, own, SERVER):
                ip("-n", host, "address", "add", here, "peer", there, "dev", wire)
                ip("-n", host, "link", "set", wire, "up")
            ip("-n", site, "rule", "add", "priority", 1, "ipproto", "tcp", "dport", PORT, "lookup", "main")
            ip("-n", site, "rule", "add", "priority", 2, "iif", "lo", "ipproto", "tcp", "prohibit")
        yield hosts


def start(host: str, folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    own = {"XDG_DATA_HOME": str(folder / "data"), "FLCE_CACHE_DIR": str(folder / "cache")}
    with (folder / "screen.log").open("a") as screen:
        command = ["ip", "netns", "exec", host, *FLCE, *arguments]
        return subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=screen, stderr=screen)


def wait_until(holds: Callable[[], object], server: subprocess.Popen[bytes]) -> None:
    while not holds():
        if server.poll() is not None:
            sys.exit(f"flce serve ended early, with status {server.returncode}.")
        time.sleep(0.1)


def deploy(root: Path, files: Sequence[Path], options: Sequence[str], *, restarts: bool) -> dict[str, str]:
    """Run one command for the operator and one for each site, and return the payouts."""
    names, operator = [file.stem for file in files], root / "operator"
    for name in ("operator", *names):
        (root / name).mkdir(parents=True)
    with network(len(files)) as (own_host, *hosts), ExitStack() as running:
        sites = [f"--site={name}" for name in names]
        server = start(own_host, operator, "serve", "--address", SERVER, *sites, *VALUATION, *options)
        running.callback(server.kill)
        wait_until(lambda: "Listening" in (operator / "screen.log").read_text(), server)

        def join(number: int) -> subprocess.Popen[bytes]:
            folder = root / names[number]
            invitation = Path(shutil.copy(operator / f"consortium/invitations/{folder.name}.json", folder))
            data = shutil.copy(files[number], folder)
            page = {"invitation": invitation, "data": data, "print_plan": folder / "plan.html"}
            digest = run_site(page, ask=lambda *_: False).split()[
                -1
            ]  # The site's officer reads it beforehand.
            arguments = "join", str(invitation), "--data", str(data), "--approve", digest, "--threads", "1"
            running.callback((process := start(hosts[number], folder, *arguments)).kill)
            return process

        joined, started = [join(number) for number in range(len(files))], time.perf_counter()
        sent = root / names[0] / f"{names[0]}.sent.jsonl"
        wait_until(lambda: sent.exists() and '"round": 2' in sent.read_text(), server)
        ports = subprocess.check_output(["ip", "netns", "exec", own_host, "ss", "-Hltun"], text=True)
        if restarts:
            joined[0].kill()
            joined[0] = join(0)
        statuses = [server.wait()]
        statuses += [] if any(statuses) else [site.wait() for site in joined]
    if any(statuses):
        sys.exit((operator / "screen.log").read_text())
    audit, valuation = (
        json.loads((operator / f"result/{n}.json").read_text()) for n in ("audit", "valuation")
    )
    largest = max(json.loads(line)["bytes"] for line in sent.read_text().splitlines())
    statements = [page.read_text() for name in names for page in (root / name).glob("statement-*.html")]
    print(
        f"{time.perf_counter() - started:.0f} s and {valuation['traffic']['exchanges']} exchanges; the "
        f"largest reply had {largest / 1e6:.1f} MB. Open ports: {len(ports.splitlines())}. Payouts: "
        f"{audit['payouts']}"
    )
    is_whole = sum(audit["fingerprint"] in page for page in statements) == len(names)
    if not is_whole or len(ports.splitlines()) != 1 or (restarts and largest < 20e6):
        sys.exit(1)
    return dict(audit["payouts"])


def main() -> int:
    with TemporaryDirectory() as scratch:
        root, os.environ["FLCE_DATA_DIR"] = Path(scratch), str(data_dir())
        files = write_clients(root, "heart", None, 4, 0)
        real = deploy(root / "defaults", files, (), restarts=False)
        data = [f"--data={file}" for file in files]
        rehearsal = [*FLCE, "estimate", "--live", "local", *data, *VALUATION, "--no-cache", "--json"]
        rehearsed = json.loads(subprocess.run(rehearsal, capture_output=True, check=True).stdout)["payouts"]
        print(f"The rehearsal pays {'the same' if rehearsed == real else rehearsed}.")
        deploy(root / "large", files, LARGE, restarts=True)
    return int(rehearsed != real)


if __name__ == "__main__":
    sys.exit(main())
