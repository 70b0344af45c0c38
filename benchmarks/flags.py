"""How many adverse clients the flags catch, and how many honest ones they accuse.

python -m benchmarks.flags [--seeds 10] [--recorded]

One of eight clients attacks on even seeds and two on odd ones; of the four hospitals, one. The thresholds
were set on seeds 100 to 111. With --recorded, the flags see only what a recording holds.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd

import flce
from flce.audit.evidence import gather
from flce.audit.flags import judge
from flce.data.attacks import ATTACKS
from flce.settings import Settings
from flce.valuer import Valuer

DATASETS = ("tictactoe", "adult", "bank", "digits", "wine", "heart")
MAX_ROWS = 8_000
RATIO = 0.8


def verdicts(dataset: str, seed: int, attacks: list[str], recorded: bool) -> Iterator[dict[str, Any]]:
    """Yield a row per client of each federation."""
    settings = Settings.parse({"seed": seed, "threads": 1, "cache": False})
    partitions: tuple[Any, ...] = (None,) if dataset == "heart" else ("iid", "label")
    for partition in partitions:
        clean = flce.load_dataset(dataset, partition=partition, max_rows=MAX_ROWS, seed=seed)
        count = 1 if dataset == "heart" else 1 + seed % 2
        chosen = [clean.names[(seed + i) % len(clean.names)] for i in range(count)]
        for attack in ["clean", *attacks]:
            attackers = [] if attack == "clean" else chosen
            federation = (
                flce.attack(clean, attack, attackers=attackers, ratio=RATIO, seed=seed)
                if attackers
                else clean
            )
            valuer = Valuer(federation, settings)
            source = Valuer(valuer.history(), settings).source if recorded else valuer.source
            flagged = {flag.client for flag in judge(gather(source, None)).flags}
            honest = "honest, with attackers" if attackers else "honest, clean run"
            for client in federation.names:
                yield {
                    "dataset": dataset,
                    "split": partition or "natural",
                    "client": attack if client in attackers else honest,
                    "flagged": client in flagged,
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--attacks", nargs="+", default=list(ATTACKS))
    parser.add_argument("--recorded", action="store_true")
    options = parser.parse_args()
    rows = pd.DataFrame(
        row
        for dataset, seed in product(options.datasets, range(options.seeds))
        for row in verdicts(dataset, seed, options.attacks, options.recorded)
    )
    pooled = pd.concat([rows, rows.assign(dataset="~all"), rows.assign(dataset="~all", split="~all")])
    counts = pooled.groupby(["dataset", "split", "client"]).flagged.agg(lambda f: f"{f.sum()}/{len(f)}")
    print(counts.unstack().to_string())
    print(f"Clients flagged, of those of each kind. {time.process_time():.0f} CPU seconds.")


if __name__ == "__main__":
    main()
