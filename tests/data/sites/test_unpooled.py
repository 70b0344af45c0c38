"""Clients that describe and encode their own files get what pooling the files would give them."""

import json

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import flce
from flce.core.errors import InputError
from flce.data.builtin import tables as builtin
from flce.data.encoding import Encoding
from flce.data.read.files import client_names
from flce.data.settings import TableSettings
from flce.data.sites.description import Description
from flce.data.sites.merge import merge_descriptions
from flce.data.sites.server_test_set import encode_test_file
from flce.data.sites.table import SiteTable


def sent(message):
    received = type(message).model_validate(json.loads(json.dumps(message.model_dump(mode="json"))))
    assert received == message
    return received


def save(folder, tables):
    for name, table in tables.items():
        pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False)
    return [folder / f"{name}.csv" for name in tables]


def unpooled(paths, least=1, counts=True, seed=0, hold_out=True, **options):
    settings = TableSettings.parse({"target": "y", **options})
    sites = {path.stem: SiteTable(path, settings, seed=seed, hold_out=hold_out) for path in paths}
    told = {name: sent(site.describe(least, counts)) for name, site in sites.items()}
    encoding = sent(merge_descriptions(told, settings))
    assert merge_descriptions(dict(reversed(told.items())), settings) == encoding
    encoded = {name: site.encode(encoding) for name, site in sites.items()}
    for name, (training, test) in encoded.items():
        assert (told[name].n_rows, told[name].n_test_rows) == (len(training), len(test or ()))
    return encoding, encoded


def assert_same(found, expected):
    assert (found.features.dtype, found.targets.dtype) == (expected.features.dtype, expected.targets.dtype)
    np.testing.assert_allclose(found.features, expected.features, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(found.targets, expected.targets, rtol=1e-6, atol=1e-6)


def assert_as_pooled(paths, seed=0, counts=True, **options):
    pooled = flce.load_table(paths, seed=seed, weighting="rows", **{"target": "y", **options})
    encoding, encoded = unpooled(paths, seed=seed, counts=counts, **options)
    assert (encoding.task, encoding.classes) == (pooled.task, pooled.classes)
    assert encoding.target_scale == pytest.approx(pooled.target_scale)
    assert (encoding.width,) == pooled.input_shape
    for found, expected in zip(encoding.columns, pooled.columns, strict=True):
        assert (found.name, found.kind, found.width) == (expected.name, expected.kind, expected.width)
        assert not counts or found.missing == expected.missing
    for name, (training, test) in encoded.items():
        assert_same(training, pooled.clients[name])
        assert (test is None) == (name not in pooled.client_tests)
        if test is not None:
            assert_same(test, pooled.client_tests[name])


TARGETS = [
    (lambda rng, n, site: rng.choice(["yes", "Yes", "NO", "no", ""], n), {}),
    (lambda rng, n, site: rng.choice(["ill", "well"] if site else ["well"], n), {"positive": "ILL"}),
    (lambda rng, n, site: rng.choice(["+", "-"] if site else ["-"], n), {}),
    (lambda rng, n, site: rng.choice(["mild", "severe", "none"] if site else ["none"], n), {}),
    (lambda rng, n, site: rng.choice(["2", "2.0", "10", "-999", str(site)], n), {}),
    (lambda rng, n, site: rng.choice(["1", "2", "3 or more"][: 2 + site], n), {"task": "multiclass"}),
    (lambda rng, n, site: rng.integers(0, 3, n), {"task": "regression"}),
    (lambda rng, n, site: rng.integers(0, 500 if site else 3, n), {}),
    (lambda rng, n, site: np.arange(n) % 8 + 8 * site, {}),
    (lambda rng, n, site: rng.normal(1e6, 1, n), {}),
]


def random_site(rng, site, target):
    n = int(rng.integers(30, 70))
    table = {
        "y": target(rng, n, site),
        "patient_id": 1000 * site + rng.permutation(n),
        "row": np.arange(n),
        "name": [f"person {site} {i}" for i in range(n)],
        "seen": rng.choice(["2020-01-02", "2021-03-04"], n),
        "dose": np.where(rng.random(n) < 0.1, -999, rng.normal(1e7 + site, 1, n)),
        "constant": np.full(n, 0.1),
        "lab": rng.normal(size=n) if site else [""] * n,
        "blank": [""] * n,
        "city": rng.choice(["Oslo", "OSLO", "rome", "Rome ", f"town {site}", "NA", "-"], n),
        "pain": rng.choice(["none", "some"] if site != 1 else ["none"], n),
        "rhesus": rng.choice(["+", "-"] if site else ["-"], n),
        "ward": rng.choice(["1", "1.0", "2", "10", "unknown"], n),
        "rooms": rng.choice(["01", "2", "many"][: 2 + site], n),
        "rare": ["once", *["often"] * (n - 1)],
    }
    return pd.DataFrame(table).sample(frac=1, axis=1, random_state=site)


@pytest.mark.parametrize("seed", range(len(TARGETS)))
def test_random_tables_come_out_as_pooled(tmp_path, seed):
    rng, (target, options) = np.random.default_rng(seed), TARGETS[seed]
    paths = save(tmp_path, {f"site{i}": random_site(rng, i, target) for i in range(3)})
    assert_as_pooled(paths, seed, categorical=["ward", "rooms"], missing=["-999"], as_is="all", **options)


@pytest.mark.parametrize("counts", [True, False])
def test_the_heart_hospitals_come_out_as_pooled(shared, tmp_path, monkeypatch, counts):
    monkeypatch.setattr(
        builtin,
        "parse_tables",
        lambda tables, settings, names: dict(zip(names, tables.values(), strict=True)),
    )
    paths = save(tmp_path, builtin.heart())
    assert_as_pooled(paths, 3, counts, target="disease", categorical=["cp", "restecg", "slope", "thal"])


def plain(rows=40, **columns):
    return {"y": np.resize(["no", "yes", "no"], rows), "x": np.sin(np.arange(rows)), **columns}


def test_test_files_are_encoded_as_pooled(tmp_path):
    tables = {
        "a": plain(c=["p", "q"] * 20),
        "b": plain(30, c=["r"] * 30),
        "t": plain(4, c=["P", "new", "", "r"]),
    }
    *paths, test = save(tmp_path, tables)
    pooled, settings = flce.load_table(paths, target="y", test=test), TableSettings(target="y")
    encoding, encoded = unpooled(paths, hold_out=False)
    assert encoded["a"][1] is None
    told = {path.stem: SiteTable(path, settings, seed=0, hold_out=False).describe(1, True) for path in paths}
    assert_same(encode_test_file(test, settings.replace(as_is="all"), encoding, told), pooled.test)
    site = SiteTable(paths[0], settings, seed=0, hold_out=True, test=test)
    training, tested = site.encode(encoding)
    assert site.describe(1, True).n_test_rows == 4
    assert_same(training, pooled.clients["a"])
    assert_same(tested, pooled.test)


@pytest.mark.parametrize("forced", [False, True])
def test_a_description_holds_no_id_date_text_or_rare_value(tmp_path, forced):
    secrets = {
        "patient_id": [f"secret{i // 5}" for i in range(150)],
        "case_no": [7770000 + i // 5 for i in range(150)],
        "note": ["secret note"] * 10 + [f"secret {i}" for i in range(140)],
        "born": ["1977-07-07"] * 150,
    }
    others = {"job": ["secret agent"] * 4 + ["nurse"] * 146, "lab": [7771234] + [""] * 149, "hidden": 1.5}
    (path,) = save(tmp_path, {"a": plain(150, **secrets, **others)})
    categorical = tuple(secrets) if forced else ()
    settings = TableSettings(target="y", categorical=categorical, ignore=() if forced else ("case_no",))
    site = SiteTable(path, settings, seed=0, hold_out=False, private=["Hidden"])
    told = site.describe(5, True).model_dump_json()
    assert "nurse" in told
    assert not [word for word in ("secret", "7770", "7771234", "1977-", "hidden") if word in told]


@pytest.mark.parametrize("task", [None, "binary", "regression"])
def test_withheld_label_counts_change_nothing_in_a_description(tmp_path, task):
    tables = {
        f"s{k}": plain(c=["p"] * k + ["q"] * (40 - k)) | {"y": [1] * k + [0] * (40 - k)} for k in (10, 25)
    }
    sites = [
        SiteTable(path, TableSettings(target="y", task=task), seed=0, hold_out=False)
        for path in save(tmp_path, tables)
    ]
    assert sites[0].describe(5, False) == sites[1].describe(5, False)
    assert sites[0].describe(5, True) != sites[1].describe(5, True)


def test_a_label_that_no_client_names_is_no_level(tmp_path):
    tables = {"a": plain(c=["rare", "p"] + ["q"] * 38), "b": plain(c=["p"] * 40)}
    encoding, encoded = unpooled(save(tmp_path, tables), least=5, hold_out=False)
    assert encoded["a"][0].features[:3, :2].tolist() == [[0, 0], [1, 0], [0, 1]]
    assert "no client names" in encoding.columns[1].detail


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (plain(c=1), plain(), {}, "client 'b' has no column 'c', which client 'a' has"),
        (plain(c=1), plain(c="low"), {}, "'c' holds numbers at client 'a' but words at client 'b'"),
        (plain(y=[0, 1] * 20), plain(), {}, "'y' holds numbers at client 'a' but words at client 'b'"),
        (plain(c=range(40)), plain(c=2), {}, "'c' looks like an ID at client 'a' only"),
        (
            plain(y=["odd"] + ["no"] * 39),
            plain(),
            {},
            r"a\.csv has the label 'odd' in 'y', which no client names",
        ),
        (plain(y=["yes"] + ["no"] * 39), plain(y="no"), {}, "fewer than two classes .* client 'a'"),
        (plain(y=np.arange(40) % 15), plain(y=np.arange(40) % 15), {}, "Pass --task"),
        (plain(4), plain(), {}, "has 4 training rows"),
        (plain(), plain(), {"ignore": "xx"}, "no column 'xx'"),
    ],
)
def test_what_cannot_be_merged_is_refused(tmp_path, a, b, options, message):
    with pytest.raises(InputError, match=message):
        unpooled(save(tmp_path, {"a": a, "b": b}), least=5, **options)


def test_more_labels_than_features_are_refused_with_a_remedy(tmp_path):
    labels = [f"label {i}" for i in range(20_001)]
    (path,) = save(tmp_path, {"a": plain(c=["p", "q"] * 20)})
    told = SiteTable(path, TableSettings(target="y"), seed=0, hold_out=False).describe(1, False).model_dump()
    words = told["columns"][0]["words"]
    words |= {"labels": [{"text": text, "in_training": True} for text in labels]}
    words |= {"distinct": len(labels), "filled": len(labels)}
    settings = TableSettings(target="y", categorical=("c",))
    with pytest.raises(InputError, match="20,002 features, 20,001 of them from 'c'"):
        merge_descriptions({"a": Description.model_validate(told)}, settings)


def test_a_client_may_have_no_test_rows(tmp_path):
    path, test = save(tmp_path, {"a": plain(), "t": plain(0)})
    told = SiteTable(path, TableSettings(target="y"), seed=0, hold_out=True, test=test).describe(1, True)
    assert (told.n_rows, told.n_test_rows) == (40, 0)


def test_a_site_asks_for_the_decimal_mark_as_pooling_does(tmp_path):
    (tmp_path / "a.csv").write_text("y;x;z\nno;1.234;a\nyes;2.345;b\n")
    with pytest.raises(InputError, match="--decimal"):
        SiteTable(tmp_path / "a.csv", TableSettings(target="y"), seed=0, hold_out=False, private=["z"])


def test_a_column_that_other_clients_fill_draws_no_warning(tmp_path, caplog):
    encoding, _ = unpooled(save(tmp_path, {"a": plain(c=""), "b": plain(c=1.5)}))
    assert encoding.columns[1].width == 2
    assert "left out" not in caplog.text


def test_private_columns(tmp_path):
    (path,) = save(tmp_path, {"a": plain(hiv=1)})
    settings = TableSettings(target="y", ignore=("hiv",))
    told = SiteTable(path, settings, seed=0, hold_out=True, private=["hiv"]).describe(1, True)
    assert [column.name for column in merge_descriptions({"a": told}, settings).columns] == ["y", "x"]
    for name, message in ("hvi", "no column 'hvi' to keep private"), ("y", "cannot be private"):
        with pytest.raises(InputError, match=message):
            SiteTable(path, settings, seed=0, hold_out=True, private=[name])


@pytest.mark.parametrize(
    ("kind", "place", "value"),
    [
        (Description, "n_rows", -1),
        (Description, "n_rows", 7),
        (Description, "columns.1.numbers.moments.mean", float("nan")),
        (Description, "columns.1.numbers.moments.squares", -1.0),
        (Description, "columns.1.numbers.pattern.1", -1),
        (Description, "columns.1.name", "C"),
        (Description, "target.words.labels.0.rows", 10**6),
        (Description, "target.words", None),
        (Encoding, "format", 2),
        (Encoding, "width", 10**9),
        (Encoding, "width", 4),
        (Encoding, "classes", ["no"]),
        (Encoding, "target_scale", 0.0),
        (Encoding, "columns.1.missing", -1),
        (Encoding, "features.0.positions", [0, 1]),
        (Encoding, "features.0.positions", [0, 5, -1]),
        (Encoding, "features.1.deviation", float("inf")),
        (Encoding, "features", []),
    ],
)
def test_malformed_messages_are_refused(tmp_path, kind, place, value):
    (path,), settings = save(tmp_path, {"a": plain(c=["p", "q"] * 20)}), TableSettings(target="y")
    told = SiteTable(path, settings, seed=0, hold_out=True).describe(1, True)
    message = part = (told if kind is Description else merge_descriptions({"a": told}, settings)).model_dump(
        mode="json"
    )
    *steps, last = [int(step) if step.isdigit() else step for step in place.split(".")]
    for step in steps:
        part = part[step]
    part[last] = value
    with pytest.raises(ValidationError):
        kind.model_validate(message)


def test_clients_are_named_without_opening_their_files(tmp_path):
    paths = [tmp_path / name for name in ("one/data.csv", "two/data.csv", "north.csv.gz")]
    assert client_names(paths) == ["one", "two", "north"]
