from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import flce
from flce.core.errors import InputError
from flce.data.columns.inference import Variable
from flce.data.columns.slices import name_ranges, slice_rows
from flce.data.name_order import in_reading_order
from flce.data.settings import TableSettings
from flce.data.sites.merge import merge_descriptions
from flce.data.sites.slices import slice_edges
from flce.data.sites.table import SiteTable


def slices_of(cells, **options):
    """Return the slices of a test set whose column `by` holds the cells, which training does not have."""
    table = pd.DataFrame({"x": np.arange(len(cells)) / 7, "y": np.arange(len(cells)) % 2})
    test = table.assign(by=cells)
    federation = flce.load_table(
        table, target="y", test=test, explain_by="By", ignore="by", clients=2, **options
    )
    return federation.test.slices.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["red", " Red", "red", "", "blue"], ["red", "red", "red", "(missing)", "blue"]),
        ([1, 2.5, np.nan, 20000], ["1", "2.5", "(missing)", "20,000"]),
        (["31/01/2024", "01/02/2024", ""], ["2024-01-31", "2024-02-01", "(missing)"]),
        (pd.date_range("2024-01-25", periods=14), ["2024-01"] * 7 + ["2024-02"] * 7),
        (pd.date_range("2023-01", periods=15, freq="MS")[::-1], ["2024 Q1"] * 3 + ["2023 Q4"]),
        (np.arange(100), ["under 20"] * 20 + ["20 to under 40"] * 20),
    ],
)
def test_values_get_readable_names(cells, expected):
    assert slices_of(cells)[: len(expected)] == expected


def test_rare_values_are_pooled():
    cells = [f"town {i}" for i in range(50)] + [f"town {i}" for i in range(20, 50)] + [""]
    assert slices_of(cells) == ["(others)"] * 20 + cells[20:-1] + ["(missing)"]


def test_every_number_lies_in_the_range_that_names_it():
    rng = np.random.default_rng(0)
    for _ in range(60):
        values = rng.normal(rng.choice([0, 50]), 1, 200) * 10.0 ** rng.integers(-6, 9)
        values[rng.random(200) < rng.choice([0, 0.85])] = rng.choice([values.min(), values.max(), 0])
        names = slice_rows(Variable("v", "number", values), np.arange(200))
        ordered = in_reading_order(names)
        assert 2 <= len(ordered) <= 5
        assert (np.diff([values[names == name].min() for name in ordered]) > 0).all()
        for name in ordered:
            words = name.replace(",", "").split()
            low = -np.inf if words[0] == "under" else float(words[0])
            high = np.inf if words[-1] == "more" else float(words[-1])
            assert ((low <= values[names == name]) & (values[names == name] < high)).all()


def test_slices_follow_their_rows_and_change_no_digest(patients):
    options = {"target": "outcome", "client_column": "site", "weighting": "rows", "folds": 2}
    by_target = flce.load_table(patients, explain_by="outcome", **options)
    assert by_target.digest == flce.load_table(patients, **options).digest
    for fold in (by_target, *by_target.other_folds):
        assert fold.explain_by == "outcome"
        assert fold.test.slices.tolist() == [fold.classes[target] for target in fold.test.targets]
    patients["site"] = patients.site.replace({"North": "NA", "South": "007"})
    by_client = flce.load_table(patients, explain_by="site", **options)
    assert {name: set(own.slices) for name, own in by_client.client_tests.items()} == {
        name: {name} for name in ("NA", "007", "Zürich")
    }


def test_a_built_in_table_is_sliced_by_its_columns():
    test = flce.load_dataset("tictactoe", explain_by="bottom-left").test
    assert test.slices.tolist() == [["b", "o", "x"][i] for i in test.features[:, :3].argmax(axis=1)]
    with pytest.raises(InputError, match="Did you mean 'top-left'"):
        flce.load_dataset("tictactoe", explain_by="topleft")
    with pytest.raises(InputError, match="needs a table"):
        flce.load_dataset("mnist", explain_by="pixel")


def test_the_test_set_needs_the_column(patients):
    with pytest.raises(InputError, match="the test set has no column 'site' for --explain-by"):
        test = patients.drop(columns="site")
        flce.load_table(patients, target="outcome", client_column="site", test=test, explain_by="site")


@pytest.mark.parametrize(
    ("mean", "deviation", "whole", "expected"),
    [(520, 300, False, [200, 440, 590, 770]), (50, 4, True, [47, 49, 52, 54])],
)
def test_sites_round_the_quintiles_of_a_normal_column_as_pooling_does(mean, deviation, whole, expected):
    """The quintiles are 0.84 and 0.25 deviations from the mean: 268, 444, 596, 772 and 46.6, 49, 51, 53.4."""
    values = norm.ppf((np.arange(2000) + 0.5) / 2000, mean, deviation)
    values = values.round() if whole else values
    pd.DataFrame({"v": values, "y": np.arange(2000) % 2}).to_csv("site.csv", index=False)
    settings = TableSettings(target="y")
    told = SiteTable(Path("site.csv"), settings, seed=0, hold_out=False).describe(1, True)
    edges = slice_edges("v", [told], merge_descriptions({"site": told}, settings))
    assert edges == expected
    if not whole:
        assert (
            name_ranges(values, edges) == slice_rows(Variable("v", "number", values), np.arange(2000))
        ).all()
