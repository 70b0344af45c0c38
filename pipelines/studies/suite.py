"""Small federations with a planted truth. One is named DATA+PLANTING, such as `adult+noisy-labels`."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd

from flce.core.errors import InputError, choose
from flce.core.paths import data_dir
from flce.data.builtin.catalogue import DATASETS, IMAGE_DATASETS, dataset_config
from flce.data.federation import Federation, Samples, join_rows
from flce.data.load.federation import load_dataset
from flce.data.split.sampling import generator
from flce.pipelines.studies.planting import PLANTINGS, Planted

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


def plant(name: str, seed: int) -> tuple[Federation, Planted]:
    """Return a federation, and what is known of its clients. The seed fixes the test rows and the dealing."""
    return _plant(name, seed, data_dir())


@lru_cache(maxsize=2)
def _plant(name: str, seed: int, folder: Path) -> tuple[Federation, Planted]:
    data, _, planting = name.partition("+")
    whole, rng = _load(data, folder), generator(seed, _STREAM, *name.encode())
    kept, held = {}, []
    for client, rows in whole.clients.items():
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
    """Return at most `MOST_ROWS` rows, by their own clients or under one name, with no test set."""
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

    table = _read(folder / "banking77" / "train.csv", "PolyAI-LDN/task-specific-datasets", "text", "category")
    intents = sorted(table.category.unique())
    intents = intents[:: max(1, len(intents) // TEXT_CLASSES)]
    table = table[table.category.isin(intents)]
    features = find_embedder(TEXT_ENCODER, "text").embed([tidy_text(text) for text in table.text])
    rows = Samples(features.astype(np.float32), np.array([intents.index(name) for name in table.category]))
    return Federation({"all": rows}, None, "multiclass", tuple(intents))


def _tcga_brca(folder: Path) -> Federation:
    """Survival after breast cancer in six regions, as FLamby splits it."""
    from flce.data.arrays.load import load_arrays

    table = _read(folder / "tcga-brca" / "brca.csv", "owkin/FLamby", "age_at_index", "T", "E", "region")
    table["age_at_index"] = (table.age_at_index - 60) / 15  # The other features are 0 or 1.
    features = table.drop(columns=["T", "E", "region", "split", "pid"], errors="ignore")
    clients = {
        str(region): (features.loc[rows.index], (rows["T"], rows["E"]))
        for region, rows in table.groupby("region")
    }
    return replace(load_arrays(clients, task="survival", hold_out=False), defaults={"rounds": 10})


def _read(path: Path, repository: str, *columns: str) -> pd.DataFrame:
    try:
        table = pd.read_csv(path)
    except (OSError, ValueError):
        table = pd.DataFrame()
    if not {*columns} <= {*table.columns}:
        raise InputError(
            f"Put a table with the columns {', '.join(columns)} at {path} (FLCE_DATA_DIR sets the data "
            f"folder). The data are on GitHub, in {repository}."
        )
    return table


OWN_DATA: dict[str, Callable[[Path], Federation]] = {"banking77": _banking77, "tcga-brca": _tcga_brca}
