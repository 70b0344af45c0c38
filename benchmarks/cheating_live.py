"""What each way of cheating gains in a live federation, and how often it is flagged.

python -m benchmarks.cheating_live [--seeds 1] [--methods shard-shapley ...] [--log rows.jsonl]

One of five members cheats, at a strength drawn at random. Its gain is its share of the pot, over all its
names, minus its share when it is honest. No threshold was set on these seeds. The sites run in this process,
behind the real messages. With --log, results are kept in that file, and a second run measures only the rest.
"""

import argparse
import json
import logging
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.live import reading
from flce.audit.detectors.screening import value_and_screen
from flce.audit.payouts import shares_of
from flce.core.digests import digest
from flce.core.progress import Progress
from flce.data.builtin.catalogue import dataset_config
from flce.data.builtin.tables import builtin_table
from flce.data.split.partition import partition
from flce.live.connect import open_live
from flce.live.protocol.settings import SitePolicy
from flce.live.protocol.transport import NoReply, Transport
from flce.live.site.simulated_attacks import SiteAttack
from flce.live.site.site import Site
from flce.pipelines.studies.natural import as_cells
from flce.settings import Settings
from flce.training.execution import Execution
from flce.valuing.value import value_repeats

DATASETS = ("adult", "bank", "digits", "wine")
SPLITS: tuple[Any, ...] = ("iid", "label")
MEMBERS = 5
TRAINING_ROWS, TEST_ROWS = 1_200, 390
FIRST_SEED = 9_000
SETTINGS = {"rounds": 10, "lr": 0.01, "threads": 1, "cache": False}
METHODS: dict[str, dict[str, Any]] = {
    "shapley": {},
    "shard-shapley": {"budget": 300},
}

AT_THE_SITE = {
    "swap-model": (0.1, 1),
    "lie-scores": (0.1, 1),
    "scale-update": (1.5, 8),
    "echo-update": (0.5, 5),
    "overstate-rows": (1.5, 8),
    "replicate": (0.2, 2),
}
IN_THE_FILES = {
    "split": (2, 5),
    "clone": (2, 5),
    "clone, disguised": (2, 5),
    "replicate, disguised": (0.2, 2),
    "add-test-rows": (0.15, 0.9),
    "test on training rows": (0.3, 1),
}
STRENGTHS = AT_THE_SITE | IN_THE_FILES
"""The range of each attack's ratio, which is drawn evenly on a log scale. Names are rounded down."""
ON_SITES_TEST_ROWS = ("lie-scores", "test on training rows", "honest, sites test")
"""In these the sites hold the test rows. In all others the server does."""
KEPT_IN_DISGUISE = 0.7
"""The share of the rows that each disguised clone holds."""
FEDERATION = ["dataset", "split", "seed"]
Row = dict[str, Any]


class InProcess(Transport):
    def __init__(self, sites: Mapping[str, Site]) -> None:
        self._sites = sites

    def names(self) -> list[str]:
        return list(self._sites)

    def exchange(
        self, requests: Mapping[str, bytes], timeout: float, most_bytes: int
    ) -> dict[str, bytes | NoReply]:
        return {node: self._sites[node].answer(request) for node, request in requests.items()}


class DescribedOnce(Site):
    """Reading a table takes longer than valuing it here, so a site remembers how it described its own."""

    first: tuple[bytes, bytes] | None = None

    def answer(self, message: bytes) -> bytes:
        self.first = self.first or (message, super().answer(message))
        return self.first[1] if message == self.first[0] else super().answer(message)


@lru_cache(maxsize=4 * MEMBERS)
def open_site(data: Path, test: Path | None, attack: SiteAttack | None) -> Site:
    policy = SitePolicy(min_label_rows=1, min_part_rows=1)
    return DescribedOnce(
        data, policy, Execution(threads=1, device="cpu"), plan=None, test=test, attack=attack
    )


def write(folder: Path, table: pd.DataFrame) -> Path:
    """Write a table to a file that is named after its content."""
    text = table.to_csv(index=False)
    (path := folder / f"{digest(text)}.csv").write_text(text)
    return path


def deal(dataset: str, split: Any, seed: int) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Return the members' tables, and a test set that none of them holds."""
    table = as_cells(dataset).drop_duplicates().sample(frac=1, random_state=seed)
    test, rest = table[:TEST_ROWS], table[TEST_ROWS : TEST_ROWS + TRAINING_ROWS]
    targets = rest.y.to_numpy() if builtin_table(dataset).task == "regression" else pd.factorize(rest.y)[0]
    parts = partition(targets, MEMBERS, split, dataset_config(dataset).alpha.get(split), seed)
    return {name: rest.iloc[rows] for name, rows in parts.items()}, test


def alter(attack: str, own: pd.DataFrame, test: pd.DataFrame, ratio: float, seed: int) -> list[pd.DataFrame]:
    """Return the table that the attacker enters under each of its names."""
    rng, names = np.random.default_rng(seed), int(ratio)
    if attack == "split":
        return [own.iloc[rows] for rows in np.array_split(rng.permutation(len(own)), names)]
    if attack.startswith("clone"):
        kept = 1 if attack == "clone" else KEPT_IN_DISGUISE
        return [own, *(own.sample(frac=kept, random_state=rng) for _ in range(names - 1))]
    if attack == "replicate, disguised":
        copies = own.sample(frac=ratio, replace=True, random_state=rng)
        widest = own.drop(columns="y").select_dtypes("number").std().idxmax()
        copies[widest] += rng.integers(1, 4, len(copies))
        return [pd.concat([own, copies])]
    if attack == "add-test-rows":
        return [pd.concat([own, test.sample(frac=ratio, random_state=rng)])]
    return [own]


def run_trial(
    folder: Path, tables: dict[str, pd.DataFrame], test: pd.DataFrame, labels: Row, methods: list[str]
) -> Iterator[Row]:
    """Value one federation under one attack, or under none. The flags are the same under every method."""
    dataset, split, seed, attack = (labels[key] for key in (*FEDERATION, "attack"))
    place = seed + 101 * DATASETS.index(dataset) + 1_002 * SPLITS.index(split)
    attacker, rng = list(tables)[place % MEMBERS], np.random.default_rng([place, *attack.encode()])
    ratio = float(np.exp(rng.uniform(*np.log(STRENGTHS.get(attack, (1, 1))))))

    own_tests = {name: test[i::MEMBERS] for i, name in enumerate(tables) if attack in ON_SITES_TEST_ROWS}
    if attack == "test on training rows":
        count = round(ratio * len(own_tests[attacker]))
        seen = tables[attacker].sample(count, replace=count > len(tables[attacker]), random_state=rng)
        own_tests[attacker] = pd.concat([seen, own_tests[attacker][count:]])
    first, *others = alter(attack, tables[attacker], test, ratio, place)
    own = {attacker: first} | {f"{attacker}-{number}": table for number, table in enumerate(others, 2)}
    cheats = {attacker: SiteAttack(attack, ratio)} if attack in AT_THE_SITE else {}
    sites = {
        name: open_site(
            write(folder, table),
            write(folder, own_tests[name]) if own_tests else None,
            cheats.get(name),
        )
        for name, table in (tables | own).items()
    }
    server = {} if own_tests else {"test": write(folder, test)}
    live = open_live(reading(dataset) | server, InProcess(sites), seed=seed)
    utility = "r2" if live.schema.task == "regression" else "auc"
    for method in methods:
        settings = Settings.parse(
            SETTINGS
            | METHODS[method]
            | {"method": method, "utility": utility, "seed": seed, "precision": "off"}
        )
        found: Row = {}
        if method == "shapley":
            valuation, screening = value_and_screen(live, settings, Progress())
            found["caught"] = [flag.kind for flag in screening.flags if flag.client in own]
            found["accused"] = [flag.kind for flag in screening.flags if flag.client not in own]
        else:
            valuation = value_repeats(live, settings, Progress())
        shares = shares_of(valuation).values
        yield (
            labels
            | found
            | {"method": method, "ratio": ratio, "share": 100 * sum(float(shares[n]) for n in own)}
        )


def measure(options: argparse.Namespace, folder: Path, done: set[tuple[Any, ...]]) -> Iterator[Row]:
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for seed, dataset, split in product(seeds, options.datasets, SPLITS):
        tables, test = deal(dataset, split, seed)
        for attack in ["honest", "honest, sites test", *options.attacks]:
            labels = {"dataset": dataset, "split": split, "seed": seed, "attack": attack}
            if methods := [method for method in options.methods if (*labels.values(), method) not in done]:
                yield from run_trial(folder, tables, test, labels, methods)
        print(f"{dataset}, {split}, seed {seed}: {time.process_time():.0f} CPU seconds", flush=True)


def summarise(rows: pd.DataFrame) -> None:
    rows = rows.assign(sites_test=rows.attack.isin(ON_SITES_TEST_ROWS))
    is_honest, keys = rows.attack.str.startswith("honest"), [*FEDERATION, "sites_test", "method"]
    gains = rows[~is_honest].merge(rows[is_honest][[*keys, "share"]], on=keys, suffixes=("", "_honest"))
    gains["gain"] = gains.share - gains.share_honest
    for title, part in [("all", gains), *gains.groupby("split")]:
        cells = part.groupby(["attack", "method"], sort=False).gain
        table = cells.agg(lambda gain: f"{gain.mean():+.1f} ± {gain.sem():.1f} ({len(gain)})").unstack(
            sort=False
        )
        print(f"\nGain in points of the pot, {title}: mean ± standard error (runs)\n{table.to_string()}")
    if "caught" not in rows:
        return
    flags = rows.dropna(subset="caught")
    is_honest, caught = flags.attack.str.startswith("honest"), flags.caught.map(len)
    counts = flags.assign(
        runs=1,
        caught=(caught > 0) & ~is_honest,
        honest=MEMBERS - 1 + is_honest,
        accused=flags.accused.map(len) + caught * is_honest,
    )
    totals = counts.groupby("attack", sort=False)[["caught", "runs", "accused", "honest"]].sum()
    print(f"\nAttackers flagged, and honest members flagged\n{totals.to_string()}")
    print(f"In all, {totals.accused.sum()} of {totals.honest.sum()} honest members were flagged.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--datasets", nargs="+", default=DATASETS, choices=DATASETS)
    parser.add_argument("--attacks", nargs="+", default=[*STRENGTHS], choices=STRENGTHS)
    parser.add_argument("--methods", nargs="+", default=[*METHODS], choices=METHODS)
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)
    is_resumed = options.log and options.log.exists()
    found = [json.loads(line) for line in options.log.read_text().splitlines()] if is_resumed else []
    done = {tuple(row[key] for key in (*FEDERATION, "attack", "method")) for row in found}
    with TemporaryDirectory() as folder:
        for row in measure(options, Path(folder), done):
            found.append(row)
            if options.log:
                with options.log.open("a") as log:
                    print(json.dumps(row), file=log)
    summarise(pd.DataFrame(found))


if __name__ == "__main__":
    main()
