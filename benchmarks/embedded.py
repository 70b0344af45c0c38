"""Exact Shapley values for 8 clients of Banking77, with heads on the embeddings of a MiniLM.

Run `python -m benchmarks.embedded`, with the data set's train.csv and test.csv in `$FLCE_DATA_DIR/banking77`.
The time counts reading the files and the stored vectors, and training every coalition with the default
settings. It leaves out imports, embedding and compiling the engine.
"""

import argparse
import time
from typing import Any

import flce
from benchmarks.fixed_work import estimate
from flce.core.paths import data_dir
from flce.data.federation import Federation

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TARGET_SECONDS = 60


def load(clients: int) -> Federation:
    folder = data_dir() / "banking77"
    return flce.load_table(
        folder / "train.csv",
        test=folder / "test.csv",
        target="category",
        text="text",
        encoder=ENCODER,
        clients=clients,
        partition="label",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    settings: dict[str, Any] = {"method": "shapley", "cache": False, "threads": parser.parse_args().threads}
    estimate(load(clients=2), rounds=1, **settings)
    wall, cpu = time.perf_counter(), time.process_time()
    valuation = estimate(load(clients=8), **settings)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(
        f"{valuation.trained} coalitions on the {valuation.engine} engine, with a {valuation.utility} of "
        f"{valuation.grand_utility:.3f} for all clients.\n"
        f"{wall:.0f} s, and {cpu:.0f} s of processor time. "
        f"Under {TARGET_SECONDS} s: {'met' if wall < TARGET_SECONDS else 'missed'}."
    )


if __name__ == "__main__":
    main()
