"""Test rows that stay with their clients."""

import numpy as np
import pytest

import flce
from flce.core.errors import InputError
from flce.data.builtin import images
from flce.data.federation import Samples
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings
from flce.data.split.folds import pool
from flce.data.split.hold_out import validation_split

BY_SITE = {"target": "outcome", "client_column": "site"}


def sizes(federation):
    assert pool(federation.client_tests.values()).digest == federation.test.digest
    return {name: len(rows) for name, rows in federation.client_tests.items()}


def test_a_weighting_leaves_each_client_the_tenth_that_is_pooled_otherwise(patients):
    pooled, own = (flce.load_table(patients, **BY_SITE, weighting=w) for w in (None, "site"))
    assert not pooled.client_tests
    assert (sizes(own), own.weighting) == ({"North": 3, "South": 2, "Zürich": 1}, "site")
    assert own.test.digest == pooled.test.digest
    assert own.digest != pooled.digest


def test_partitioned_data_hold_out_after_the_partition(monkeypatch):
    pictures = Samples(np.arange(200, dtype=np.uint8).reshape(200, 1, 1, 1), np.arange(200) % 2)
    monkeypatch.setattr(images, "load_images", lambda name: (pictures, pictures, ("0", "1")))
    for name, rows in ("tictactoe", 958), ("mnist", 200):
        federation = flce.load_dataset(name, clients=3, partition="label", weighting="rows")
        assert federation.sizes.sum() + len(federation.test) == rows
        for client, held in sizes(federation).items():
            assert held == int((held + len(federation.clients[client])) / 10 + 0.5)


def test_files_a_column_and_a_mapping_give_the_same_test_sets(patients, tmp_path):
    training, test = patients[patients.index % 5 > 0], patients[:50:5]  # Zürich has no test rows.
    names = ["Zürich", "North", "South"]
    for name in names:
        training[training.site == name].to_csv(tmp_path / f"{name}.csv", index=False)
        test[test.site == name].to_csv(tmp_path / f"{name}-test.csv", index=False)
    files = {
        "data": [tmp_path / f"{name}.csv" for name in names],
        "client_test": [tmp_path / f"{name}-test.csv" for name in names],
    }
    federations = [
        load_federation(DataSettings.parse({**files, "target": "outcome", "ignore": "site"}), 0),
        load_federation(DataSettings.parse(files | BY_SITE), 0),
        flce.load_table(training, **BY_SITE, test=test, weighting="rows"),
        flce.load_table(training, **BY_SITE, test=dict(list(test.groupby("site")))),
    ]
    assert len({federation.digest for federation in federations}) == 1
    assert sizes(federations[0]) == {"North": 6, "South": 4}
    assert federations[0].client_tests["South"].targets.tolist() == (test.outcome[6:] == "yes").tolist()


def test_arrays_tuning_and_attacks_keep_the_test_sets_by_client():
    x, y = np.arange(60.0), np.arange(60) % 2
    clients = {"a": (x[:30], y[:30]), "b": (x[30:50], y[30:50])}
    assert sizes(flce.load_arrays(clients, weighting="site")) == {"a": 3, "b": 2}
    federation = flce.load_arrays(clients, test={"b": (x[50:], y[50:])}, weighting="site")
    attacked = flce.attack(federation, "free-ride")
    assert sizes(attacked) == sizes(federation) == {"b": 10}
    tuning = validation_split(attacked, 0)
    assert (sizes(tuning), tuning.weighting) == ({"a": 3, "b": 2}, "site")
    assert tuning.test.features.max() < 50
    assert tuning.client_tests["a"].cheat is None
    for options, message in [
        ({"test": {"c": (x, y)}}, "'c', which is not a client"),
        ({"test": (x, y), "weighting": "rows"}, "whose each test row is"),
        ({"weighting": "rows", "hold_out": False}, "no test rows to weight"),
        ({"weighting": "sites"}, "Unknown weighting"),
    ]:
        with pytest.raises(InputError, match=message):
            flce.load_arrays(clients, **options)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"data": ["a", "b"], "client_test": "t"}, "2 --data and 1 --client-test"),
        ({"data": ["a", "b"], "client_test": ["s", "t"], "test": "u"}, "Give one of them"),
        ({"data": "a", "client_test": "t"}, "needs named clients"),
        ({"data": ["a", "b"], "test": "t", "weighting": "site"}, "whose each test row is"),
    ],
)
def test_settings_that_do_not_fit_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        DataSettings.parse({**values, "target": "y"})


def test_a_test_file_must_name_known_clients(patients):
    with pytest.raises(InputError, match="'Nord', which is not a client"):
        flce.load_table(patients, **BY_SITE, test=patients.assign(site="Nord"), weighting="rows")
    with pytest.raises(InputError, match="the test set has no column 'site'"):
        flce.load_table(patients, **BY_SITE, test=patients.drop(columns="site"), weighting="rows")


def test_weighting_by_rows_gives_the_pooled_accuracy(patients):
    pooled, by_rows = (
        flce.estimate(flce.load_table(patients, **BY_SITE, test=patients[::2], weighting=weighting), rounds=2)
        for weighting in (None, "rows")
    )
    assert not pooled.by_site
    assert by_rows.by_site
    assert any(pooled.contributions.values())
    assert by_rows.contributions == pytest.approx(pooled.contributions, abs=1e-6)
