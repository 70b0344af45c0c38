"""The built-in tables. docs/reference/data.md credits their authors."""

import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.core.paths import data_dir
from flce.data.builtin.download import BROKEN_ARCHIVE, fetch
from flce.data.columns.inference import Variable
from flce.data.columns.row_facts import find_variable
from flce.data.encode.fit import Table
from flce.data.read.tables import read_table
from flce.data.settings import TableSettings
from flce.data.tables.parse import parse_tables

UCI = "https://archive.ics.uci.edu/static/public"
KAGGLE = "https://www.kaggle.com/datasets/nelgiriyewithana/credit-card-fraud-detection-dataset-2023"

SHA256 = {
    "adult": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "bank": "d1513ec63b385506f7cfce9f2c5caa9fe99e7ba4e8c3fa264b3aaf0f849ed32d",
    "dota2": "f2bf7b2544cb93f8748f51f041fc098d723c9fcb27276149e7bae95c0938b6c0",
    "heart": "5186ac5799aaad53250eab4085ab6a91aaf722e8863cdf69fd2e22a4aa9737b3",
    "wine": "30da8547260f3f9aab65855d45bd89d0a6b61bc987b80a3fcd3dc2aef624071d",
}
"""Of the members read from each archive, one after another."""
ZERO_IS_MISSING = {"heart": ["chol", "trestbps"]}
"""By data set, the columns in which 0 stands for a value that was not measured."""

_SQUARES = [
    f"{row}-{column}" for row in ("top", "middle", "bottom") for column in ("left", "middle", "right")
]
_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


def endgames() -> Iterator[list[str]]:
    """Yield every final Tic-Tac-Toe board with x moving first, labelled positive if x has won."""
    boards = {"b" * 9}
    for player in "xoxoxoxox":
        moved = {f"{b[:i]}{player}{b[i + 1 :]}" for b in boards for i in range(9) if b[i] == "b"}
        won = {b for b in moved if any(b[i] == b[j] == b[k] == player for i, j, k in _LINES)}
        yield from ([*board, "positive" if player == "x" else "negative"] for board in sorted(won))
        boards = moved - won
    yield from ([*board, "negative"] for board in sorted(boards))


@cache  # It is the same in every data folder.
def tictactoe() -> Table:
    return _parse(pd.DataFrame(endgames(), columns=[*_SQUARES, "class"]), target="class")


def adult() -> Table:
    """The census's training file without its incomplete rows, as in the paper."""
    names = (
        "age,workclass,fnlwgt,education,education-num,marital-status,occupation,relationship,race,sex,"
        "capital-gain,capital-loss,hours-per-week,native-country,income"
    )
    (table,) = _uci("adult", "2/adult.zip", ["adult.data"], names=names.split(","))
    return _parse(table.dropna(), target="income")


def bank() -> Table:
    (table,) = _uci("bank", "222/bank+marketing.zip", ["bank.zip/bank-full.csv"], sep=";")
    return _parse(table, target="y")


def dota2() -> Table:
    """Both files; a hero's column is 1 or -1 for the team that picked it."""
    categorical = ("cluster", "mode", "type")
    names = ["winner", *categorical, *(f"hero {i}" for i in range(1, 114))]
    members = ["dota2Train.csv", "dota2Test.csv"]
    tables = _uci("dota2", "367/dota2+games+results.zip", members, names=names, dtype=np.int16)
    return _parse(pd.concat(tables), target="winner", categorical=categorical)


def creditcard() -> Table:
    """Kaggle asks for a login, so users place the file themselves."""
    path = data_dir() / "creditcard" / "creditcard_2023.csv"
    found = next((file for file in (path, path.with_suffix(".csv.gz")) if file.is_file()), None)
    if found is None:
        raise InputError(
            f"Download {path.name} from {KAGGLE} and put it at {path} (FLCE_DATA_DIR sets the data folder)."
        )
    # The full file's id is sorted by class, so it would give the target away.
    return _parse(read_table(found, expect=["Class"]).drop(columns="id", errors="ignore"), target="Class")


def heart() -> Table:
    """Four hospitals. Any degree of disease is positive; a cholesterol or pressure of 0 was not measured."""
    hospitals = {
        "cleveland": "cleveland",
        "hungary": "hungarian",
        "switzerland": "switzerland",
        "long-beach": "va",
    }
    names = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,disease"
    members = [f"processed.{stem}.data" for stem in hospitals.values()]
    tables = _uci("heart", "45/heart+disease.zip", members, names=names.split(","))
    for table in tables:
        table["disease"] = np.where(table["disease"] > 0, "present", "absent")
        table[ZERO_IS_MISSING["heart"]] = table[ZERO_IS_MISSING["heart"]].replace(0, np.nan)
    settings = TableSettings(target="disease", categorical=("cp", "restecg", "slope", "thal"))
    return parse_tables(dict(zip(members, tables, strict=True)), settings, names=list(hospitals))


def wine() -> Table:
    members = ["winequality-red.csv", "winequality-white.csv"]
    red, white = _uci("wine", "186/wine+quality.zip", members, sep=";")
    table = pd.concat([red.assign(colour="red"), white.assign(colour="white")])
    return _parse(table, target="quality", task="regression")


def digits() -> Table:
    from sklearn.datasets import load_digits  # It takes a second to import, and nothing else here needs it.

    return _parse(load_digits(as_frame=True).frame.rename(columns={"target": "digit"}), target="digit")


TABLES: dict[str, Callable[[], Table]] = {
    load.__name__: load for load in (tictactoe, adult, bank, dota2, creditcard, heart, wine, digits)
}


def builtin_table(name: str, explain_by: str | None = None) -> Table:
    """Return a built-in table, parsed once in a process."""
    table = _cached(name, data_dir())
    if explain_by is None:
        return table
    columns = [table.target, *table.features]
    if table.clients:
        owners = np.zeros(len(table.target.values), int)
        for number, rows in enumerate(table.clients.values()):
            owners[rows] = number
        columns.append(Variable("client", "category", owners, tuple(table.clients)))
    if (explained := find_variable(explain_by, columns)) is None:
        hint = suggest(explain_by, [column.name for column in columns])
        raise InputError(f"{name} has no column {explain_by!r} for --explain-by. {hint}")
    return replace(table, facts=replace(table.facts, explained=explained))


@cache
def _cached(name: str, folder: Path) -> Table:
    return TABLES[name]()


def _parse(table: pd.DataFrame, **settings: Any) -> Table:
    return parse_tables({"the data set": table}, TableSettings(**settings))


def _uci(dataset: str, address: str, members: Sequence[str], **dialect: Any) -> list[pd.DataFrame]:
    """Read members of a UCI archive."""
    url, checksum = f"{UCI}/{address}", SHA256[dataset]
    path = fetch(dataset, url, checksum, content=lambda file: b"".join(_unzip(file, m) for m in members))
    try:
        return [
            pd.read_csv(io.BytesIO(_unzip(path, member)), na_values="?", skipinitialspace=True, **dialect)
            for member in members
        ]
    except (*BROKEN_ARCHIVE, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Delete it, and it will be downloaded again."
        ) from error


def _unzip(archive: Path | io.BytesIO, member: str) -> bytes:
    """Return a member of an archive; `inner.zip/name` reaches into a nested one."""
    outer, _, inner = member.partition("/")
    with zipfile.ZipFile(archive) as opened:
        content = opened.read(outer)
    return _unzip(io.BytesIO(content), inner) if inner else content
