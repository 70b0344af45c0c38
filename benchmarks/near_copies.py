"""How often the checks of rows accuse honest members, and catch disguised copies. Nothing is trained.

python -m benchmarks.near_copies [--seeds 5]
"""

import argparse
import logging
import time
from collections import Counter
from collections.abc import Iterator
from itertools import product

import pandas as pd

import flce
from benchmarks.cheating import DATASETS, MAX_ROWS, MEMBERS, SPLITS, Trial
from benchmarks.natural import TUNED_ON, UNSEEN
from flce.audit.detectors.near_copies import NearCopies
from flce.audit.detectors.rows import CopiedRows
from flce.audit.detectors.screening import screen_source
from flce.data.federation import Federation
from flce.settings import Settings
from flce.sources.open import open_source

FIRST_SEED = 7_000
"""No threshold was set on these seeds."""
ATTACKS = ("honest", "clone, disguised", "add-test-rows, disguised")
CHECKS = {"equal": CopiedRows, "near": NearCopies}


def federations(seeds: range) -> Iterator[tuple[str, int, Federation]]:
    for name, read in (TUNED_ON | UNSEEN).items():
        table = read()
        for seed in seeds:
            yield name, seed, flce.load_table(table, target="y", client_column="site", seed=seed)
    for dataset, split, seed in product(DATASETS, SPLITS, seeds):
        dealt = flce.load_dataset(dataset, clients=MEMBERS, partition=split, max_rows=MAX_ROWS, seed=seed)
        yield f"built-in, {split}", seed, dealt


def examine(trial: Trial, seed: int, is_attack: bool) -> Counter[str]:
    source = open_source(trial.federation, Settings.parse({"seed": seed, "utility": "data-quantity"}))
    cheats = set(trial.names if is_attack else ())
    counts = Counter(trials=1, honest=len(source.names) - len(cheats))
    for label, check in CHECKS.items():
        started = time.process_time()
        screening = screen_source(source, [check])
        assert not screening.failed, screening.notes
        flagged = {flag.client for flag in screening.flags}
        counts[f"ms, {label}"] = round(1000 * (time.process_time() - started))
        counts[f"accused, {label}"] = len(flagged - cheats)
        counts[f"caught, {label}"] = bool(flagged & cheats)
    counts["caught"] = counts["caught, equal"] or counts["caught, near"]
    return counts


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
    totals[[f"ms, {label}" for label in CHECKS]] //= totals[["trials"]].to_numpy()
    print(totals.to_string())


if __name__ == "__main__":
    main()
