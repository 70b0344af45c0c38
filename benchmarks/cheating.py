"""What each way of cheating gains under each method, and how often it is flagged.

python -m benchmarks.cheating [--seeds 1] [--methods levelled-rounds ...] [--log rows.jsonl]

One of five members cheats, at a strength drawn at random. Its gain is its share of the pot, over all its
names, minus its share when it is honest. No threshold was set on these seeds. With --log, results are kept
in that file, and a second run measures only what it lacks.
"""

import argparse
import json
import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import flce
from benchmarks.as_recorded import as_recorded
from benchmarks.fixed_work import load_dataset
from flce.audit.detectors.screening import screen
from flce.audit.payouts import shares_of
from flce.core.errors import InputError
from flce.core.progress import Progress
from flce.core.valuation import Valuation
from flce.data.attacks.catalogue import names_of
from flce.data.federation import Federation
from flce.rounds.history import History
from flce.settings import Settings
from flce.valuing.runner import MethodRunner

DATASETS = ("tictactoe", "adult", "bank", "digits", "wine")
SPLITS: tuple[Any, ...] = ("iid", "label")
MEMBERS = 5
MAX_ROWS = 2_000
FIRST_SEED = 7_000

NAMES = (2, 4)
STRENGTHS = {
    "split": NAMES,
    "split-sorted": NAMES,
    "split-small": NAMES,
    "clone": NAMES,
    "replicate": (0.2, 2),
    "add-test-rows": (0.15, 0.9),
    "overstate-rows": (1.5, 8),
    "scale-update": (1.5, 8),
    "clone-update": NAMES,
    "echo-update": (0.5, 5),
    "copy-update": (0.5, 2),
    "free-ride": None,
    "clone, disguised": NAMES,
    "add-test-rows, disguised": (0.15, 0.9),
    "echo-update, disguised": (0.5, 5),
    "copy-update, disguised": (0.5, 2),
}
"""Each attack's ratio is one of the two counts of names, or is drawn from this range on a log scale."""
ROW_NOISE = 0.1
UPDATE_NOISE = 0.7
"""A disguise adds noise: of this deviation to the added rows, or this many times an update's length."""

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "shapley": ("pooled", {"method": "shapley"}),
    "shard-shapley": ("pooled", {"method": "shard-shapley", "budget": 300, "cache": True}),
    "multi-round": ("recording", {"method": "multi-round"}),
    "levelled-rounds": ("recording", {"method": "levelled-rounds"}),
    "levelled-blend": ("recording", {"method": "levelled-blend"}),
    "levelled-blend, owners": ("recording", {"method": "levelled-blend"}),
    "levelled-cosine": ("recording", {"method": "shapley", "utility": "levelled-cosine"}),
    "levelled-rounds, owners": ("recording", {"method": "levelled-rounds"}),
    "levelled-cosine, owners": ("recording", {"method": "shapley", "utility": "levelled-cosine"}),
}
"""What each method is given, and its settings. With "owners", it is also told whose the names are."""
FLAGS = {"flags, pooled": "pooled", "flags, recording": "recording"}
FEDERATION = ["dataset", "split", "seed"]
Row = dict[str, Any]


class Trial:
    """One federation under one attack, or under none."""

    def __init__(self, honest: Federation, attack: str, seed: int, place: int) -> None:
        """`place` numbers the federation, so that each has its own attacker and strengths."""
        self.settings = Settings.parse({"seed": seed, "threads": 1, "cache": False})
        self._valuations: dict[str, Valuation] = {}
        self.attacker, self.federation, self.strength = honest.names[place % len(honest.names)], honest, None
        if attack != "honest":
            kind, _, disguise = attack.partition(", ")
            self.strength = draw_strength(attack, np.random.default_rng([place, *attack.encode()]))
            self.federation = flce.attack(
                honest, kind, attackers=self.attacker, ratio=self.strength, seed=seed
            )
        self.names = names_of(self.attacker, honest.names, self.federation.names)
        if attack != "honest" and disguise:
            self._disguise(len(honest.clients[self.attacker]), np.random.default_rng(place))

    def _disguise(self, honest_rows: int, rng: np.random.Generator) -> None:
        clients = dict(self.federation.clients)
        for name in self.names:
            rows = clients[name]
            if rows.cheat and rows.cheat.kind != "free-ride":
                clients[name] = replace(rows, cheat=replace(rows.cheat, noise=UPDATE_NOISE))
            else:
                noise = rng.normal(0, ROW_NOISE, rows.features.shape).astype(np.float32)
                noise[: honest_rows if name == self.attacker else 0] = 0
                clients[name] = replace(rows, features=rows.features + noise)
        self.federation = replace(self.federation, clients=clients)

    @cached_property
    def recording(self) -> History:
        return as_recorded(MethodRunner(self.federation, self.settings).source.history())

    def subject(self, given: str) -> object:
        return self.federation if given == "pooled" else self.recording

    def run(self, method: str) -> Row:
        """A long echo can make a training diverge. Then flce stops, and nobody is paid."""
        try:
            return self.flags(FLAGS[method]) if method in FLAGS else self.share(method)
        except InputError as error:
            if "diverged" not in str(error):
                raise
            return {"diverged": True}

    def value(self, method: str) -> Valuation:
        if len(self.names) == 1:
            method = method.removesuffix(", owners")
        if method not in self._valuations:
            given, chosen = METHODS[method]
            if method.endswith(", owners"):
                chosen = {**chosen, "owners": {self.attacker: self.names}}
            settings = self.settings.replace(**chosen)
            runner = MethodRunner(self.subject(given), settings)
            self._valuations[method] = runner.value(settings.method, budget=settings.budget)
        return self._valuations[method]

    def share(self, method: str) -> Row:
        shares = shares_of(self.value(method)).values
        return {"share": 100 * float(sum(shares.get(name, 0) for name in self.names))}

    def flags(self, given: str) -> Row:
        """The flags do not depend on the valuation, so the one at hand serves."""
        flags = screen(self.value("multi-round"), self.subject(given), self.settings, Progress()).flags
        return {
            "caught": [flag.kind for flag in flags if flag.client in self.names],
            "accused": [flag.kind for flag in flags if flag.client not in self.names],
        }


def draw_strength(attack: str, rng: np.random.Generator) -> float | None:
    if (limits := STRENGTHS[attack]) is None:
        return None
    if limits is NAMES:
        return int(rng.choice(NAMES))
    return float(np.exp(rng.uniform(*np.log(limits))))


def measure(options: argparse.Namespace, done: set[tuple[Any, ...]]) -> Iterator[Row]:
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for seed, dataset, split in product(seeds, options.datasets, SPLITS):
        honest = load_dataset(dataset, clients=MEMBERS, partition=split, max_rows=MAX_ROWS, seed=seed)
        place = seed + 101 * DATASETS.index(dataset) + 1_002 * SPLITS.index(split)
        for attack in ["honest", *options.attacks]:
            trial = Trial(honest, attack, seed, place)
            for method in options.methods:
                if (dataset, split, seed, attack, method) not in done:
                    started = time.process_time()
                    found = {**trial.run(method), "seconds": time.process_time() - started}
                    labels = {"dataset": dataset, "split": split, "seed": seed, "attack": attack}
                    yield {**labels, "method": method, "strength": trial.strength, **found}
        print(f"{dataset}, {split}, seed {seed}: {time.process_time():.0f} CPU seconds", flush=True)


def print_gains(rows: pd.DataFrame) -> None:
    shares = rows[~rows.method.isin(FLAGS)]
    honest = shares[shares.attack == "honest"][[*FEDERATION, "method", "share"]]
    gains = shares[shares.attack != "honest"].merge(
        honest, on=[*FEDERATION, "method"], suffixes=("", "_honest")
    )
    gains["gain"] = gains.share - gains.share_honest

    def show(title: str, part: pd.DataFrame, column: str) -> None:
        cells = part.groupby(["attack", "method"], sort=False)[column]
        table = cells.agg(lambda values: f"{values.mean():+.1f} ± {values.sem():.1f}").unstack(sort=False)
        print(f"\n{title}, in points of the pot: mean ± standard error\n{table.to_string()}")

    show("Gain", gains, "gain")
    for split, part in gains.groupby("split"):
        show(f"Gain, {split} split", part, "gain")
    flags = rows[rows.method.isin(FLAGS)]
    if len(flags):
        flags = flags.assign(given=flags.method.map(FLAGS))[[*FEDERATION, "attack", "given", "caught"]]
        gains["given"] = [METHODS[method][0] for method in gains.method]
        both = gains.drop(columns="caught").merge(flags)
        both["kept"] = both.gain.where(both.caught.map(len) == 0, -both.share_honest)
        show("Gain if a flagged member forfeits its amount", both, "kept")


def print_flags(rows: pd.DataFrame) -> None:
    flags = rows[rows.method.isin(FLAGS)]
    is_honest, caught = flags.attack == "honest", flags.caught.map(len)
    counts = flags.assign(
        runs=1,
        caught=(caught > 0) & ~is_honest,
        honest=MEMBERS - 1 + is_honest,
        accused=flags.accused.map(len) + caught * is_honest,
    )
    totals = counts.groupby(["method", "attack"], sort=False)[["caught", "runs", "accused", "honest"]].sum()
    for method, table in totals.groupby("method"):
        print(f"\n{method}: attackers caught, and honest members accused\n{table.droplevel(0).to_string()}")
        print(f"In all, {table.accused.sum()} of {table.honest.sum()} honest members were accused.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--datasets", nargs="+", default=DATASETS, choices=DATASETS)
    parser.add_argument("--attacks", nargs="+", default=[*STRENGTHS], choices=STRENGTHS)
    parser.add_argument("--methods", nargs="+", default=[*METHODS, *FLAGS], choices=[*METHODS, *FLAGS])
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    logging.getLogger("flce").setLevel(logging.ERROR)
    is_resumed = options.log and options.log.exists()
    found = [json.loads(line) for line in options.log.read_text().splitlines()] if is_resumed else []
    for row in measure(
        options, {tuple(row[key] for key in (*FEDERATION, "attack", "method")) for row in found}
    ):
        found.append(row)
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps(row), file=log)
    if diverged := [(row["attack"], row["method"]) for row in found if "diverged" in row]:
        print(f"\nLeft out, since the training diverged: {dict(Counter(diverged))}")
    rows = pd.DataFrame(row for row in found if "diverged" not in row)
    if not rows.method.isin(FLAGS).all():
        print_gains(rows)
    if rows.method.isin(FLAGS).any():
        print_flags(rows)


if __name__ == "__main__":
    main()
