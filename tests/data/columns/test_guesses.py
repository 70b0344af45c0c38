"""What flce infers without being told: the task, IDs, clients' names, the header and the labels to keep."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flce.core.errors import InputError
from flce.data.arrays.load import load_arrays
from flce.data.encode import features as encoders
from flce.data.tables.load import load_table

LETTERS = np.arange(400) % 26 + 1
COUNTS = np.random.default_rng(0).poisson(3, 400)
FEATURES = np.random.default_rng(0).normal(size=(400, 2))


def load(source, **options):
    return load_table(source, target="outcome", client_column="site", **options)


@pytest.mark.parametrize(("targets", "task"), [(LETTERS, "multiclass"), (COUNTS, "regression")])
def test_arrays_whose_task_is_unclear_ask_for_it(targets, task, caplog):
    with pytest.raises(InputError, match="task='multiclass' or task='regression'"):
        load_arrays({"a": (FEATURES, targets)})
    assert load_arrays({"a": (FEATURES, targets)}, task=task).task == task
    assert not caplog.records
    load_arrays({"a": (FEATURES, targets.astype(float))})
    assert f"pass task={task!r}" in caplog.text


@pytest.mark.parametrize("shares", [[1] * 10, [1] * 100, [82, 3, 7, 1, 7], [90, 9, 1]])
def test_classes_numbered_from_zero_need_no_task(shares):
    targets = np.resize(np.repeat(np.arange(len(shares)), shares), 400)
    assert len(load_arrays({"a": (FEATURES, targets)}).classes) == len(shares)


@pytest.mark.parametrize(("targets", "task"), [(LETTERS, "multiclass"), (COUNTS, "regression")])
def test_tables_whose_task_is_unclear_warn(targets, task, caplog):
    table = pd.DataFrame({"site": "a", "x": FEATURES[:, 0], "outcome": targets})
    load(table, task=task)
    assert "--task" not in caplog.text
    load(table)
    assert f"pass --task {task};" in caplog.text


@pytest.mark.parametrize(
    "name", ["patientid", "PATIENTID", "Patientid", "idpatient", "IDPATIENT", "IdWard", "userid", "caseno"]
)
def test_ids_are_left_out_however_their_name_is_written(patients, name):
    assert load(patients.assign(**{name: np.arange(60) * 7919 % 10007})).digest == load(patients).digest


@pytest.mark.parametrize("name", ["lipid", "valid", "paid", "humid", "FLUID", "uric acid", "idle", "casino"])
def test_words_that_resemble_ids_are_features(patients, name, caplog):
    columns = load(patients.assign(**{name: np.arange(60) * 7919 % 10007})).columns
    assert {column.name: column.kind for column in columns}[name] == "number"
    assert not caplog.records


def test_a_name_that_may_be_an_id_draws_a_warning(patients, caplog):
    load(patients.assign(wardid=np.arange(60) * 7919 % 10007))
    assert "'wardid' is used as a feature, but may be an ID" in caplog.text


@pytest.mark.parametrize("form", ["parquet", "csv", "Int64", "category"])
def test_long_codes_stay_exact(patients, form):
    codes = [2**60 + i % 3 for i in range(60)]
    columns = {"site": codes, "ward": [None, *codes[1:]], "user_id": [2**60 + 2 * i for i in range(60)]}
    columns["outcome"] = [None, *(2**60 + i % 2 for i in range(59))]
    source = pd.DataFrame(columns, dtype="Int64")
    if form == "parquet":
        pq.write_table(pa.table(columns), source := "table.parquet")
    elif form == "csv":
        source.to_csv(source := "table.csv", index=False)
    else:
        source = source.astype(form)
    federation = load(source, categorical="ward")
    assert federation.names == tuple(map(str, codes[:3]))
    assert federation.classes == tuple(map(str, codes[:2]))
    assert [(c.name, c.width) for c in federation.columns[1:]] == [("ward", 3), ("user_id", 0)]
    assert federation.columns[-1].kind == "ignored"


def test_binary_columns_are_text(patients):
    binary = patients.assign(**{name: patients[name].str.encode("utf-8") for name in ("site", "outcome")})
    binary.to_parquet("table.parquet")
    assert load("table.parquet").digest == load(binary).digest == load(patients).digest


@pytest.mark.parametrize(
    "paths",
    [
        ["North/data.csv", "South/data.csv", "Zürich/data.csv"],
        ["North/export/data.csv", "South/export/data.csv.gz", "other/Zürich.csv"],
    ],
)
def test_files_of_one_name_are_named_after_their_folders(patients, paths):
    for path, (_, rows) in zip(paths, patients.groupby("site"), strict=True):
        Path(path).parent.mkdir(parents=True)
        rows.drop(columns="site").to_csv(path, index=False)
    assert load_table(paths, target="outcome").digest == load(patients).digest


@pytest.mark.parametrize("target", ["outcome", "yes"])
@pytest.mark.parametrize("columns", [slice(None), ["site", "smoker", "outcome"]])
def test_a_table_without_a_header_is_refused(patients, target, columns):
    patients.loc[:, columns].to_csv("table.csv", index=False, header=False)
    patients.loc[:, columns].to_excel("table.xlsx", index=False, header=False)
    for path in "table.csv", "table.xlsx":
        with pytest.raises(InputError, match="no header row"):
            load_table(path, target=target)


@pytest.mark.parametrize("names", [["0", "1", "2"], ["400.5", "401.5", "y"]])
def test_numbers_can_name_columns(names):
    pd.DataFrame(np.c_[FEATURES, np.arange(400) % 3], columns=names).to_csv("table.csv", index=False)
    assert load_table("table.csv", target=names[-1]).classes == ("0", "1", "2")


def test_thousands_of_labels_in_many_rows_are_grouped(caplog, monkeypatch):
    labels = [f"shop {i % 1500}" for i in range(6000)] + ["big"] * 50 + [None]
    table = pd.DataFrame({"site": "a", "shop": labels, "outcome": np.arange(len(labels)) % 2})
    assert load(table, hold_out=False).input_shape == (1502,)
    monkeypatch.setattr(encoders, "MANY_VALUES", 1_000_000)
    features = load(table, hold_out=False).clients["a"].features
    assert features.sum(axis=0).tolist() == [50, *[4] * 99, 6000 - 4 * 99, 1]
    assert "Column 'shop' has 1,501 labels" in caplog.text
    assert load(table, hold_out=False, categorical="shop").input_shape == (1502,)
