"""How many adverse clients the flags catch, and how many honest ones they accuse.

python -m benchmarks.flags [--seeds 10] [--recorded] [--all-checks] [--cost]

One of eight clients attacks on even seeds and two on odd ones; of the four hospitals, one. The thresholds
were set on seeds 100 to 141. With --recorded, the flags see only what a recording holds.
Only the checks for free riders and harmful clients count, unless --all-checks adds those for cheats.
With --cost, their CPU time is set against that of the exact Shapley value instead.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd

import flce
from benchmarks.as_recorded import as_recorded
from benchmarks.fixed_work import estimate, load_dataset
from flce.audit.detectors.catalogue import DETECTORS
from flce.audit.detectors.detector import FREE_RIDER, HARMFUL
from flce.audit.detectors.screening import screen, screen_source
from flce.core.progress import Progress
from flce.settings import Settings
from flce.sources.open import open_source

DATASETS = ("tictactoe", "adult", "bank", "dota2", "digits", "wine", "heart")
ATTACKS = ("replicate", "random-data", "shuffle-labels", "flip-labels", "free-ride", "free-ride-noise")
MAX_ROWS = 8_000
RATIO = 0.8
FIRST_SEED = 10


def verdicts(
    dataset: str, seed: int, attacks: list[str], recorded: bool, max_rows: int, all_checks: bool
) -> Iterator[dict[str, Any]]:
    """Yield a row per client of each federation."""
    settings = Settings.parse({"seed": seed, "threads": 1, "cache": False})
    detectors = [each for each in DETECTORS if all_checks or {FREE_RIDER, HARMFUL} & {*each.raises}]
    partitions: tuple[Any, ...] = (None,) if dataset == "heart" else ("iid", "label")
    for partition in partitions:
        clean = load_dataset(dataset, partition=partition, max_rows=max_rows, seed=seed)
        count = 1 if dataset == "heart" else 1 + seed % 2
        chosen = [clean.names[(seed + i) % len(clean.names)] for i in range(count)]
        for attack in ["clean", *attacks]:
            attackers = [] if attack == "clean" else chosen
            federation = (
                flce.attack(clean, attack, attackers=attackers, ratio=RATIO, seed=seed)
                if attackers
                else clean
            )
            source = open_source(federation, settings)
            if recorded:
                source = open_source(as_recorded(source.history()), settings)
            flagged = {flag.client for flag in screen_source(source, detectors).flags}
            honest = "honest, with attackers" if attackers else "honest, clean run"
            for client in federation.names:
                yield {
                    "dataset": dataset,
                    "split": partition or "natural",
                    "client": attack if client in attackers else honest,
                    "flagged": client in flagged,
                }


def cost(dataset: str) -> dict[str, Any]:
    """Return the CPU seconds of a valuation and of its flags, with no cache and the engine loaded."""
    federation, settings = load_dataset(dataset), {"threads": 1, "cache": False}
    estimate(federation, rounds=2, method="individual", threads=1, cache=False)
    started = time.process_time()
    valuation = estimate(federation, method="shapley", threads=1, cache=False)
    valued = time.process_time()
    screen(valuation, federation, Settings.parse(settings), Progress())
    return {"dataset": dataset, "shapley": valued - started, "flags": time.process_time() - valued}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--max-rows", type=int, default=MAX_ROWS)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--attacks", nargs="*", default=list(ATTACKS))
    parser.add_argument("--recorded", action="store_true")
    parser.add_argument("--all-checks", action="store_true")
    parser.add_argument("--cost", action="store_true")
    options = parser.parse_args()
    if options.cost:
        print(pd.DataFrame(map(cost, options.datasets)).round(2).to_string(index=False))
        return
    rows = pd.DataFrame(
        row
        for dataset, seed in product(
            options.datasets, range(options.first_seed, options.first_seed + options.seeds)
        )
        for row in verdicts(
            dataset, seed, options.attacks, options.recorded, options.max_rows, options.all_checks
        )
    )
    pooled = pd.concat([rows, rows.assign(dataset="~all"), rows.assign(dataset="~all", split="~all")])
    counts = pooled.groupby(["dataset", "split", "client"]).flagged.agg(lambda f: f"{f.sum()}/{len(f)}")
    print(counts.unstack().to_string())
    print(f"Clients flagged, of those of each kind. {time.process_time():.0f} CPU seconds.")


if __name__ == "__main__":
    main()
