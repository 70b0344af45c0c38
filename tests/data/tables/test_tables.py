"""Encoding, targets and hold-outs of users' own tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flce.core.errors import InputError
from flce.data import limits
from flce.data.encode.fit import moments
from flce.data.tables.load import load_table


def load(source, **options):
    return load_table(source, target="outcome", client_column="site", **options)


def by_site(table):
    return {site: rows.drop(columns="site") for site, rows in table.groupby("site")}


def test_a_small_table_is_encoded_as_by_hand():
    train = pd.DataFrame(
        {"site": list("aab"), "x": [1, None, 3], "c": ["v", "u", None], "outcome": [2, 4, 6.5]}
    )
    test = pd.DataFrame({"x": [5, None], "c": ["new", "V"], "outcome": [0.0, 1.0]})
    federation = load(train, test=test)
    # The features are c = u, c = v, c missing, the z-score of x, and x missing.
    assert federation.clients["a"].features.tolist() == [[0, 1, 0, -1, 0], [1, 0, 0, 0, 1]]
    assert federation.clients["b"].features.tolist() == [[0, 0, 1, 1, 0]]
    assert federation.test.features.tolist() == [[0, 0, 0, 3, 0], [0, 1, 0, 0, 1]]
    assert federation.target_scale == pytest.approx(np.std([2, 4, 6.5]))
    np.testing.assert_allclose(
        federation.test.targets * federation.target_scale, [-25 / 6, -19 / 6], rtol=1e-6
    )
    read = [(column.name, column.kind, column.width, column.missing) for column in federation.columns]
    assert read == [("outcome", "target", 0, 0), ("c", "category", 3, 1), ("x", "number", 2, 1)]
    assert federation.columns[1].detail.endswith("only in the test set: new")


def test_a_dataframes_types_and_index_make_no_difference(patients):
    frames = (
        patients.convert_dtypes(),
        patients.astype(object),
        patients.set_index("site"),
        patients.set_axis([0] * 60),
    )
    assert {load(frame).digest for frame in frames} == {load(patients).digest}


def test_large_numbers_keep_their_differences(patients):
    plain, shifted = (load(patients.assign(age=patients.age + k)).clients["North"] for k in (0, 10**12))
    np.testing.assert_allclose(shifted.features, plain.features, atol=1e-4)


@given(st.lists(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5), min_size=2, max_size=5))
def test_moments_are_the_pooled_ones_in_any_order(parts):
    parts = [np.array(part) for part in parts]
    mean, deviation = moments(parts, "x")
    assert (mean, deviation) == moments(parts[::-1], "x")
    assert mean == pytest.approx(np.concatenate(parts).mean(), abs=1e-6)
    assert deviation == 1 or deviation == pytest.approx(np.concatenate(parts).std(), abs=1e-6)


def test_neither_the_order_nor_the_names_of_clients_change_a_bit(patients):
    tables = by_site(patients)
    first = load_table(tables, target="outcome")
    second = load_table(dict(zip("abc", reversed(tables.values()), strict=True)), target="outcome")
    assert [s.digest for s in first.clients.values()] == [s.digest for s in second.clients.values()][::-1]
    assert first.test.digest == second.test.digest


def test_clients_with_the_same_rows_keep_the_same_rows(patients):
    tables = by_site(patients)
    federation = load_table({**tables, "twin": tables["North"]}, target="outcome", seed=3)
    assert federation.clients["twin"].digest == federation.clients["North"].digest


def test_the_hold_out_is_a_seeded_tenth_of_each_client(patients):
    federation = load(patients)
    assert (federation.sizes.tolist(), len(federation.test)) == ([27, 18, 9], 6)
    rows = np.concatenate([s.features for s in (*federation.clients.values(), federation.test)])
    assert len(np.unique(rows, axis=0)) == 60
    assert federation.digest == load(patients).digest != load(patients, seed=1).digest
    whole = load(patients, hold_out=False)
    assert (whole.sizes.tolist(), whole.test) == ([30, 20, 10], None)


def test_one_table_without_clients_is_partitioned(patients):
    federation = load_table(patients, target="outcome", clients=6)
    assert federation.names == ("c0", "c1", "c2", "c3", "c4", "c5")
    assert federation.sizes.tolist() == [9] * 6


def test_max_rows_keeps_every_client_in_proportion(patients):
    assert load(patients, max_rows=31, hold_out=False).sizes.tolist() == [15, 10, 5]


@pytest.mark.parametrize(
    ("values", "options", "task", "classes"),
    [
        (["Yes", "no", "YES ", "Yes", "no"], {}, "binary", ("no", "Yes")),
        (["ill", "well"], {"positive": "ILL"}, "binary", ("well", "ill")),
        (["+", "-"], {}, "binary", ("+", "-")),
        (["1.0", "-1", "1"], {}, "binary", ("-1", "1")),
        ([10, 2, 1], {}, "multiclass", ("1", "2", "10")),
        (["none", "mild", "severe"], {}, "multiclass", ("mild", "none", "severe")),
        ([0.5, 1, 2], {"task": "multiclass"}, "multiclass", ("0.5", "1", "2")),
        ([10, 2, 1], {"task": "regression"}, "regression", ()),
        ([0.5, 1, 2], {}, "regression", ()),
        (range(30), {}, "regression", ()),
    ],
)
def test_the_task_follows_the_target(patients, values, options, task, classes):
    outcome = np.resize(list(values), 60)
    federation = load(patients.assign(outcome=outcome), hold_out=False, **options)
    assert (federation.task, federation.classes) == (task, classes)
    targets = federation.clients["North"].targets
    assert targets.dtype == (np.int64 if classes else np.float32)
    if classes:
        assert classes[targets[1]] == str(outcome[1]).removesuffix(".0")


def test_rows_without_a_target_and_lone_classes_are_reported(patients, caplog):
    patients.loc[[0, 1, 59], "outcome"] = [None, "N/A", "yse"]
    assert load(patients, hold_out=False).sizes.tolist() == [28, 20, 10]
    assert "have no 'outcome': 2" in caplog.text
    assert "Only one row has the class 'yse'" in caplog.text


def test_users_can_overrule_how_a_column_is_read(patients):
    table = patients.assign(
        step=range(60), zone=np.resize([1, 2, 3], 60), doors=np.resize(["2", "4", "5+"], 60)
    )
    read = {c.name: c.kind for c in load(table).columns}
    assert [read[name] for name in ("step", "zone", "doors")] == ["ignored", "number", "category"]
    read = {c.name: c.kind for c in load(table, numeric="step", categorical=["Zone"], ignore="doors").columns}
    assert [read[name] for name in ("step", "zone", "doors")] == ["number", "category", "ignored"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: load(t, ignore="agee"), "Did you mean 'age'"),
        (lambda t: load(t, ignore="outcome"), "both target and ignored"),
        (lambda t: load(t, positive="maybe"), "no label 'maybe'"),
        (lambda t: load(t, task="regression"), "not a finite number"),
        (lambda t: load(t.assign(outcome=t.site), task="binary"), "not binary"),
        (
            lambda t: load(t, test=t.assign(outcome="maybe")),
            "label 'maybe' in 'outcome', which no client has",
        ),
        (lambda t: load(t, test=t.assign(outcome=None)), "needs its targets"),
        (lambda t: load(t, test=t.drop(columns="age")), "the test set has no column 'age'"),
        (lambda t: load(t, test=t.assign(income=1e60), as_is="income"), "far beyond"),
        (lambda t: load(t.groupby("site").head(4)), "Add rows, or a --test file"),
        (lambda t: load(t, seed=-1), "Bad seed -1"),
        (lambda t: load(t, max_rows=2), "too few for 3 clients"),
        (lambda t: load(t, clients=3), "--clients does not apply"),
        (lambda t: load(t, tset=t), "no option 'tset'"),
        (lambda t: load([t, t]), "as a mapping"),
        (lambda t: load_table(["a/x.csv", "a/x.xlsx"], target="y"), "Two clients are named 'x'"),
        (lambda t: load_table({}, target="y"), "no table"),
        (lambda t: load_table({"a": t.to_numpy()}, target="y"), "a DataFrame or a path"),
    ],
)
def test_bad_input_is_refused(patients, call, message):
    with pytest.raises(InputError, match=message):
        call(patients)


def test_too_wide_an_encoding_is_refused_and_blames_the_column():
    rows = np.arange(20_001)
    table = pd.DataFrame({"site": "a", "postcode": rows, "outcome": rows % 2})
    with pytest.raises(InputError, match="20,001 of them from 'postcode'"):
        load(table, categorical="postcode", hold_out=False)


def test_too_large_an_encoding_is_refused_unless_sampled(patients, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENCODED", 400)
    with pytest.raises(InputError, match="--max-rows"):
        load(patients)
    assert load(patients, max_rows=30).sizes.sum() < 30
