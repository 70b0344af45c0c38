"""Time and peak memory of loading a CSV file, beside a bare `pandas.read_csv` of the same file.

Run `python -m benchmarks.loading`. Each measurement has its own process, and times are CPU seconds.
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings

SHAPES = ((56_863, 29), (568_630, 29), (2_000, 2_000))
"""Rows and feature columns. The second is the size of the full Credit-Card file."""


def write(path: Path, rows: int, width: int) -> None:
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=rows).round(9) for i in range(width)}
    pyarrow.csv.write_csv(pa.table({**columns, "y": rng.integers(2, size=rows)}), path)


def measure(path: Path) -> str:
    settings = DataSettings(data=(path,), target="y")
    clock = [time.process_time()]
    for seed in range(2):
        load_federation(settings, seed)
        clock.append(time.process_time())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    pd.read_csv(path)
    first, again, bare = np.diff([*clock, time.process_time()])
    return f"{first:.1f} s | {first / bare:.1f}x | {again:.1f} s | {peak:.2f} GB"


def main() -> None:
    print("| Rows × columns | File | Load | Of read_csv | Another seed | Peak memory |\n" + "|---" * 6 + "|")
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        path = Path(folder) / "table.csv"
        for rows, width in SHAPES:
            processes.apply(write, (path, rows, width))
            figures = processes.apply(measure, (path,))
            print(f"| {rows:,} × {width:,} | {path.stat().st_size / 1e6:.0f} MB | {figures} |", flush=True)


if __name__ == "__main__":
    main()
