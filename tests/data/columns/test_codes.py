"""Codes for missing, such as -999: the warning about them, and --missing."""

import numpy as np
import pandas as pd
import pytest

from flce.core.errors import InputError
from flce.data.arrays.load import load_arrays
from flce.data.load.settings import DataSettings
from flce.data.tables.load import load_table


def load(source, **options):
    return load_table(source, target="outcome", client_column="site", **options)


def changed(table, column, rows, value):
    table = table.astype({column: object})
    table.loc[rows, column] = value
    return table


@pytest.mark.parametrize(
    ("column", "rows", "value"),
    [
        ("age", [35], -999),
        ("age", [35], 999),
        ("age", [35], 123456),
        ("income", [35], -999),
        ("age", range(35, 55), -999),
        ("age", range(35, 55), 32767),
        ("outcome", [35], 9999),
    ],
)
def test_a_far_value_is_named_with_its_cell_and_stops_the_run(patients, caplog, column, rows, value):
    table = changed(patients.assign(outcome=patients.income / 100), column, rows, value)
    table.to_csv("table.csv", index=False)
    with pytest.raises(InputError) as stop:
        load("table.csv")
    said = f"{caplog.text} {stop.value}"
    assert f"{column!r} holds {value} in row 37 of table.csv (client 'South')" in said
    assert f"--missing '{column}={value}'." in said
    caplog.clear()
    load("table.csv", missing=value)
    assert "holds" not in caplog.text


def test_a_code_in_the_test_set_and_codes_at_both_ends_are_found(patients):
    with pytest.raises(InputError, match=r"holds -999 in row 2 of the test set .2 cells hold -999 or 9999"):
        load(patients, test=changed(changed(patients[:9], "age", [2], -999), "age", [4], 9999))


def test_skewed_and_mostly_zero_columns_draw_no_warning(caplog):
    rng, rows = np.random.default_rng(0), 400
    columns = {f"skewed {i}": rng.lognormal(3, 1.5, rows).round() for i in range(20)}
    columns |= {f"sparse {i}": rng.lognormal(5, 1.5, rows) * (rng.random(rows) < 0.05) for i in range(20)}
    columns |= {"percent": rng.integers(0, 100, rows), "balance": rng.integers(-1000, 1000, rows)}
    columns["gain"] = np.r_[np.zeros(370), np.linspace(500, 15000, 28), 99999, 99999]
    load(pd.DataFrame(columns).assign(site="a", outcome=np.arange(rows) % 2))
    assert not caplog.records


def test_arrays_are_checked_too():
    features, targets = np.random.default_rng(0).normal(size=(40, 3)), np.linspace(0, 1, 40)
    clients = {"a": (features[:20], targets[:20]), "b": (features[20:], targets[20:])}
    features[27, 1] = -999
    with pytest.raises(InputError, match="'feature 1' holds -999 in row 7 of client 'b'"):
        load_arrays(clients)
    targets[3] = 9999
    with pytest.raises(InputError, match=r"target .* holds 9999 in row 3 of client 'a'"):
        load_arrays(clients)


@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
@pytest.mark.parametrize(
    ("column", "cell", "code"),
    [
        ("age", "-999", "-999"),
        ("income", "-999.0", -999),
        ("income", "-999", -999.0),
        ("age", "Refused", "refused"),
        ("city", "not asked", "Not Asked"),
        ("outcome", "-999", -999),
        ("age", "#DIV/0!", "#DIV/0!"),
    ],
)
def test_a_named_code_gives_the_result_of_an_empty_cell(patients, dialect, column, cell, code):
    for name, value in ("coded.csv", cell), ("empty.csv", None):
        changed(patients, column, [5], value).to_csv(name, index=False, **dialect)
    coded = load("coded.csv", test="coded.csv", missing=[code, "other"])
    assert coded.digest == load("empty.csv", test="empty.csv").digest


@pytest.mark.parametrize(("dtype", "code"), [("int64", -999), ("Int64", -999), ("float32", -99.9)])
def test_codes_match_in_typed_columns_and_the_frame_is_left_alone(patients, dtype, code):
    coded = changed(patients, "age", [5], code).astype({"age": dtype})
    assert load(coded, missing=code).digest == load(changed(patients, "age", [5], None)).digest
    assert coded.age[5] == pytest.approx(code)


def test_a_clients_name_is_never_a_code(patients):
    assert set(load(patients.assign(site=np.repeat([-999, 1], 30)), missing=-999).names) == {"-999", "1"}


def test_missing_is_refused_for_built_in_data():
    with pytest.raises(InputError, match="--missing applies to your own --data"):
        DataSettings.parse({"dataset": "wine", "missing": "-999"})
