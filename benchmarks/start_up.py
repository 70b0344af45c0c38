"""A whole small `flce estimate`, tracked and with a pot, against its imports."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

MOST_RATIO, PASSES = 3, 3
COMMANDS = {
    "import torch": ["-c", "import torch"],
    "import Lightning": ["-c", "import pytorch_lightning"],
    "flce estimate": [
        "-m",
        "flce.pipelines",
        "estimate",
        "--dataset",
        "tictactoe",
        "--pot",
        "100",
        "--no-cache",
        "--precision=off",
    ],
    "flce estimate --help": ["-m", "flce.pipelines", "estimate", "--help"],
}


def main() -> None:
    times: dict[str, list[float]] = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
        for _ in range(1 + PASSES):  # The first makes the MLflow store, and is not counted.
            for name, arguments in COMMANDS.items():
                started = time.perf_counter()
                subprocess.run(
                    [sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True
                )
                times[name].append(time.perf_counter() - started)
    seconds = {name: statistics.median(each[1:]) for name, each in times.items()}
    for name, own in seconds.items():
        print(f"{name}: {own:.1f} s, {own / seconds['import torch']:.1f} times the import of torch")
    sys.exit(seconds["flce estimate"] > MOST_RATIO * seconds["import torch"])


if __name__ == "__main__":
    main()
