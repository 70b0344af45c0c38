"""Small federations, planted or natural. One is named DATA+PLANTING, such as `adult+noisy-labels`."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from flce.core.errors import choose
from flce.core.paths import data_dir
from flce.data.builtin.catalogue import DATASETS, IMAGE_DATASETS, dataset_config
from flce.data.federation import Federation, Samples, join_rows
from flce.data.load.federation import load_dataset
from flce.data.split.sampling import generator
from flce.data.tables.load import load_table
from flce.pipelines.studies.natural import banks, employers, impact, read_placed
from flce.pipelines.studies.planting import N_CLIENTS, PLANTINGS, Planted

MOST_ROWS = 3_200
TEST_SHARE = 0.25
TRAINING = {"lr": 0.01, "rounds": 25, "hidden": 16, "batch_size": 16}
"""One small perceptron for all, so that every coalition can be retrained under several seeds."""
TEXT_ENCODER, TEXT_CLASSES = "sentence-transformers/all-MiniLM-L6-v2", 11
_STREAM = 0x71A47


def check_name(name: str) -> None:
    data, _, planting = name.partition("+")
    choose("data set", data, {**DATASETS, **OWN_DATA})
    choose("planting", planting, PLANTINGS)


def group_of(name: str) -> str | None:
    """Return whether a federation's clients are `natural` or `planted`, or None if it is not of the suite."""
    data, _, planting = name.partition("+")
    if planting not in PLANTINGS or data not in {*DATASETS, *OWN_DATA}:
        return None
    return "natural" if planting == "sites" else "planted"


def plant(name: str, seed: int) -> tuple[Federation, Planted]:
    """Return a federation, and what is known of its clients. The seed fixes the test rows and the dealing."""
    return _plant(name, seed, data_dir())


def identity(name: str) -> list[str]:
    """Return what fixes a federation under every seed, beside the rows that it has under the first."""
    whole = _load(name.partition("+")[0], data_dir())
    return [name, whole.digest] if len(whole.clients) > N_CLIENTS else [name]


@lru_cache(maxsize=2)
def _plant(name: str, seed: int, folder: Path) -> tuple[Federation, Planted]:
    data, _, planting = name.partition("+")
    whole, rng = _load(data, folder), generator(seed, _STREAM, *name.encode())
    sites = list(whole.clients)
    if len(sites) > N_CLIENTS:  # Every coalition is retrained, so each seed draws a few of the sites.
        sites = sorted(rng.choice(sites, N_CLIENTS, replace=False).tolist())
    kept, held = {}, []
    for client in sites:
        rows = whole.clients[client]
        test, training = np.split(rng.permutation(len(rows)), [round(TEST_SHARE * len(rows))])
        kept[client] = rows.take(training)
        held.append(rows.take(test))
    planted = PLANTINGS[planting](replace(whole, clients=kept, name=data), rng)
    names = list(kept) if planting == "sites" else [f"c{i}" for i in range(len(planted.clients))]
    clients = dict(zip(names, planted.clients, strict=True))
    defaults = {**TRAINING, **whole.defaults}
    return replace(whole, clients=clients, test=join_rows(held), name=name, defaults=defaults), planted


@lru_cache(maxsize=16)
def _load(data: str, folder: Path) -> Federation:
    """Return the rows to draw from, by their own clients or under one name, with no test set."""
    if data in OWN_DATA:
        return OWN_DATA[data](folder)
    if dataset_config(data).clients is None:
        loaded = load_dataset(data, weighting="rows", max_rows=MOST_ROWS)
        tests = loaded.client_tests
        clients = {name: join_rows([rows, tests[name]]) for name, rows in loaded.clients.items()}
    else:
        loaded = load_dataset(data, clients=1, max_rows=MOST_ROWS)
        assert loaded.test is not None
        rows = loaded.clients["c0"]
        clients = {"all": _halved(rows) if data in IMAGE_DATASETS else join_rows([rows, loaded.test])}
    return Federation(clients, None, loaded.task, loaded.classes, loaded.target_scale)


def _halved(images: Samples) -> Samples:
    """Average each 2 × 2 pixels."""
    rows, channels, height, width = images.features.shape
    blocks = images.features.reshape(rows, channels, height // 2, 2, width // 2, 2)
    return Samples(np.ascontiguousarray(blocks.mean(axis=(3, 5))), images.targets)


def _banking77(folder: Path) -> Federation:
    """A bank's customers' questions (Casanueva et al., 2020): every seventh of the 77 intents, embedded."""
    from flce.data.columns.embedders import find_embedder, tidy_text

    table = read_placed(
        folder / "banking77" / "train.csv", "PolyAI-LDN/task-specific-datasets", "text", "category"
    )
    intents = sorted(table.category.unique())
    intents = intents[:: max(1, len(intents) // TEXT_CLASSES)]
    table = table[table.category.isin(intents)]
    features = find_embedder(TEXT_ENCODER, "text").embed([tidy_text(text) for text in table.text])
    rows = Samples(features.astype(np.float32), np.array([intents.index(name) for name in table.category]))
    return Federation({"all": rows}, None, "multiclass", tuple(intents))


def _tcga_brca(folder: Path) -> Federation:
    """Survival after breast cancer in six regions, as FLamby splits it."""
    from flce.data.arrays.load import load_arrays

    table = read_placed(folder / "tcga-brca" / "brca.csv", "owkin/FLamby", "age_at_index", "T", "E", "region")
    table["age_at_index"] = (table.age_at_index - 60) / 15  # The other features are 0 or 1.
    features = table.drop(columns=["T", "E", "region", "split", "pid"], errors="ignore")
    clients = {
        str(region): (features.loc[rows.index], (rows["T"], rows["E"]))
        for region, rows in table.groupby("region")
    }
    # The regions do differ: nearly all patients of one are Asian, and hardly any of the others.
    loaded = load_arrays(clients, task="survival", hold_out=False, as_is=True)
    return replace(loaded, defaults={"rounds": 10})


def _natural(table: pd.DataFrame) -> Federation:
    """Keep so many rows that the sites of one federation have at most `MOST_ROWS` on average."""
    most = MOST_ROWS * max(table.site.nunique(), N_CLIENTS) // N_CLIENTS
    table = table.assign(site=table.site.astype(str).str.removeprefix("is "))
    loaded = load_table(table, target="y", client_column="site", hold_out=False, max_rows=most)
    return Federation(loaded.clients, None, loaded.task, loaded.classes)


OWN_DATA: dict[str, Callable[[Path], Federation]] = {
    "banking77": _banking77,
    "tcga-brca": _tcga_brca,
    "impact": lambda _: _natural(impact()),
    "bank-jobs": lambda _: _natural(banks()),
    "adult-employers": lambda _: _natural(employers()),
}
