import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.core.paths import cache_dir
from flce.data.federation import Federation, Samples
from flce.evaluators.cache import Cache
from tests.federations import make_federation

FIXTURES = Path(__file__).parents[1] / "fixtures"


def value(federation=None, **settings):
    return flce.estimate(federation or make_federation(), **{"rounds": 2, "threads": 1, **settings})


def test_settings_a_b_a_miss_miss_hit():
    first, other, again = value(lr=0.01), value(lr=0.02), value(lr=0.01)
    assert [first.trained, other.trained, again.trained] == [7, 7, 0]
    assert again.contributions == first.contributions
    assert again.evaluations == 7
    assert again.cold_seconds >= first.record.columns["seconds"].sum() > 0


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"hidden": 5},
        {"rounds": 3},
        {"local_epochs": 2},
        {"batch_size": 7},
        {"checkpoint": "best"},
        {"strategy": "fedadam"},
        {"client_fraction": 0.5},
        {"cache": False},
    ],
)
def test_a_changed_setting_misses(change):
    value()
    assert value(**change).trained == 7


@pytest.mark.parametrize("change", [{"utility": "auc"}, {"empty": "zero"}, {"engine": "batched"}])
def test_other_metrics_and_engines_hit(change):
    value()
    assert value(**change).trained == 0


def test_a_changed_row_retrains_only_the_coalitions_that_hold_it():
    federation = make_federation()
    value(federation)
    features = federation.clients["c1"].features.copy()
    features[3, 0] += 1
    clients = {**federation.clients, "c1": replace(federation.clients["c1"], features=features)}
    utilities = value(replace(federation, clients=clients)).utilities()
    assert list(utilities.trained) == ["c1" in members for members in utilities.members]
    assert value(replace(federation, test=federation.test.take(np.arange(50)))).trained == 7


def test_a_corrupt_cache_is_kept_aside_and_replaced(caplog):
    first = value()
    path = cache_dir() / "utilities.sqlite"
    path.write_bytes(b"not a database" * 100)
    assert value().contributions == first.contributions
    assert "corrupt" in caplog.text
    assert [kept.read_bytes()[:14] for kept in cache_dir().glob("*.corrupt-*")] == [b"not a database"]
    assert value().trained == 0


def test_a_damaged_number_is_not_believed(tmp_path):
    cache = Cache(tmp_path)
    cache.put({b"a": np.array([0.75]), b"b": np.array([0.5])})
    cache.path.write_bytes(
        cache.path.read_bytes().replace(np.float64(0.75).tobytes(), np.float64(1).tobytes())
    )
    assert cache.get([b"a", b"b"]) == {b"b": [0.5]}


def test_a_cache_that_cannot_be_made_costs_no_result(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FLCE_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert value().trained == 7
    assert caplog.text.count("Going on without it") == 1


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    cache = Cache(tmp_path)
    with closing(sqlite3.connect(cache.path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(flce.InputError, match="newer flce"):
        cache.get([b"a"])
    assert cache.path.exists()


def fixture_federation():
    """Made without a random generator, whose stream a NumPy release may change."""

    def rows(first, count):
        numbers = np.arange(first, first + count)
        features = np.column_stack([numbers % 7 - 3, numbers % 5 - 2]).astype(np.float32)
        return Samples(features, (features.sum(axis=1) > 0).astype(np.int64))

    return Federation({"a": rows(0, 30), "b": rows(30, 12)}, rows(50, 35), "binary", ("no", "yes"))


def test_a_cache_of_the_first_release_opens_and_is_added_to(caplog):
    cache_dir().mkdir()
    shutil.copy(FIXTURES / "cache-1.sqlite", cache_dir() / "utilities.sqlite")
    first, again = (value(fixture_federation(), utility="log-loss") for _ in range(2))
    assert (again.trained, "cache" in caplog.text) == (0, False)
    fresh = value(fixture_federation(), utility="log-loss", cache=False)
    assert first.contributions == again.contributions == fresh.contributions


def test_an_array_is_computed_once_for_each_key_and_keeps_its_shape(tmp_path):
    table = np.array([[1.0, np.nan, 3.0], [4.0, 5.0, 6.0]])
    for key, array in ((["table", {"version": 1}], table), (["table", {"version": 2}], np.empty((0, 3)))):
        computed = Cache(tmp_path).get_or_compute(key, array.copy)
        stored = Cache(tmp_path).get_or_compute(key, lambda: pytest.fail("It was computed again."))
        for found in (computed, stored):
            np.testing.assert_array_equal(found, array, strict=True)
