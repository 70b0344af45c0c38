"""How often the checks of rows accuse honest members, and catch disguised copies. Nothing is trained.

python -m benchmarks.near_copies [--seeds 5]
"""

import argparse
import logging
import time
from collections.abc import Iterator
from itertools import product

import pandas as pd

import flce
from benchmarks.cheating import DATASETS, MAX_ROWS, MEMBERS, SPLITS, Trial
from benchmarks.natural import TUNED_ON, UNSEEN
from flce.audit.detectors.rows import CopiedRows
from flce.audit.detectors.screening import screen_source
from flce.data.federation import Federation
from flce.settings import Settings
from flce.sources.open import open_source

FIRST_SEED = 8_000
"""No threshold was set on these seeds."""
ATTACKS = ("honest", "clone, disguised", "add-test-rows, disguised")


def federations(seeds: range) -> Iterator[tuple[str, int, Federation]]:
    for name, read in (TUNED_ON | UNSEEN).items():
        table = read()
        for seed in seeds:
            yield name, seed, flce.load_table(table, target="y", client_column="site", seed=seed)
    for dataset, split, seed in product(DATASETS, SPLITS, seeds):
        dealt = flce.load_dataset(dataset, clients=MEMBERS, partition=split, max_rows=MAX_ROWS, seed=seed)
        yield f"built-in, {split}", seed, dealt


def examine(trial: Trial, seed: int, is_attack: bool) -> dict[str, int]:
    source = open_source(trial.federation, Settings.parse({"seed": seed, "utility": "data-quantity"}))
    cheats = set(trial.names if is_attack else ())
    started, screening = time.process_time(), screen_source(source, [CopiedRows])
    assert not screening.failed, screening.notes
    flagged = {flag.client for flag in screening.flags}
    return {
        "trials": 1,
        "caught": bool(flagged & cheats),
        "honest": len(source.names) - len(cheats),
        "accused": len(flagged - cheats),
        "ms": round(1000 * (time.process_time() - started)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)
    rows = []
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for place, (name, seed, honest) in enumerate(federations(seeds)):
        for attack in ATTACKS:
            counts = examine(Trial(honest, attack, seed, seed + place), seed, attack != "honest")
            rows.append({"attack": attack, "federation": name, **counts})
    totals = pd.DataFrame(rows).groupby(["attack", "federation"]).sum().astype(int)
    totals["ms"] //= totals.trials
    print(totals.to_string(), totals.drop(columns="ms").groupby("attack").sum(), sep="\n\n")


if __name__ == "__main__":
    main()
