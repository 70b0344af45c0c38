"""The wall time of valuing the four heart hospitals on a real SuperLink, against training one model there.

Both times are those of a whole `flwr run`, on the same sites. A ratio above the target exits with 1.
"""

import json
import os
import re
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.deployment import Deployment, deploy
from benchmarks.live import write_clients
from flce.core.paths import data_dir
from flce.pipelines.cli import run

TARGET = 1.5
ROUNDS, SEEDS = 20, 5

# It meets the sites, trains the grand coalition on one seed and scores it: no MLflow, no flags and no report.
ONE_MODEL = """
import numpy as np
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from flce.live.transports.flower_grid import GridTransport
from flce.live.connect import open_live
from flce.valuing.runner import MethodRunner
from flce.settings import Settings

server = ServerApp()
client = ClientApp()


@server.main()
def main(grid, context):
    with open_live({{"target": "y"}}, GridTransport(grid, 4, 600)) as sites:
        MethodRunner(sites, Settings(rounds={rounds}, cache=False)).game(np.ones((1, 4), bool))
        print("Exchanges:", sites.traffic()["exchanges"])
"""


def write_app(folder: Path, *flags: str) -> Path:
    with chdir(folder.parent):
        if status := run(["app", folder.name, "--sites", "4", "--target", "y", "--precision=off", *flags]):
            sys.exit(status)
    return folder


def write_one_model_app(folder: Path, rounds: int) -> Path:
    (write_app(folder) / "flce_app.py").write_text(ONE_MODEL.format(rounds=rounds))
    return folder


def timed(deployment: Deployment, app: Path) -> tuple[float, str]:
    started = time.perf_counter()
    output = deployment.run(app)
    return time.perf_counter() - started, output


def main() -> int:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["FLCE_DATA_DIR"] = str(data_dir())
        hospitals = write_clients(folder, "heart", None, 4, 0)
        os.environ["FLCE_CACHE_DIR"] = str(folder / "cache")
        flags = (
            "--rounds",
            str(ROUNDS),
            "--repeats",
            str(SEEDS),
            "--method",
            "shapley",
            "--output",
            "result",
        )
        valuing = write_app(folder / "valuing", *flags)
        with deploy(folder, hospitals, "--threads", "1") as deployment:
            deployment.run(write_one_model_app(folder / "warm-up", 1))  # The sites start and compile.
            one_seconds, output = timed(deployment, write_one_model_app(folder / "one-model", ROUNDS))
            all_seconds, _ = timed(deployment, valuing)
        one_exchanges = re.findall(r"Exchanges: (\d+)", output)[0]
        all_exchanges = json.loads((folder / "result/valuation.json").read_text())["traffic"]["exchanges"]

    ratio = all_seconds / one_seconds
    print("\n| Run | Exchanges | Seconds |\n|---|---|---|")
    print(f"| One model | {one_exchanges} | {one_seconds:.1f} |")
    print(f"| Exact Shapley over {SEEDS} seeds | {all_exchanges} | {all_seconds:.1f} |")
    print(f"\nRatio {ratio:.2f}. Target of {TARGET}: {'met' if ratio <= TARGET else 'missed'}.")
    print(f"{os.cpu_count()} cores, with a load of {psutil.getloadavg()[0]:.1f} over the last minute.")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
