"""Groups, the latest rows and folds."""

import numpy as np
import pandas as pd
import pytest

import flce
from flce.core.errors import InputError
from flce.data.cheats import Cheat
from flce.data.columns.dates import read_dates
from flce.data.columns.groups import read_groups
from flce.data.load.federation import load_federation
from flce.data.load.settings import DataSettings
from flce.data.split.fold_assignment import hold_outs
from flce.data.split.hold_out import validation_split


def visits(rows=240, patients=60, seed=0):
    """Patients who visit any of three sites. The feature `row` tells which row a sample was."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "site": rng.choice(["a", "b", "c"], rows),
            "patient_id": [f"P{i}" for i in rng.integers(patients, size=rows)],
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=rows), "D"),
            "row": np.arange(rows) + 0.5,
            "y": rng.integers(2, size=rows),
        }
    )


def load(table, **options):
    return flce.load_table(table, target="y", **{"client_column": "site", "numeric": "row"} | options)


def rows_of(federation, samples):
    """Undo the z-score of `row`, which is the last feature."""
    everything = np.concatenate([s.features[:, -1] for s in (*federation.clients.values(), federation.test)])
    return np.searchsorted(np.sort(everything), samples.features[:, -1])


def sides(federation):
    training = np.concatenate([rows_of(federation, samples) for samples in federation.clients.values()])
    return training, rows_of(federation, federation.test)


@pytest.mark.parametrize(
    "options",
    [{}, {"weighting": "site"}, {"folds": 3}, {"latest": "seen"}, {"client_column": None, "ignore": "site"}],
)
def test_no_patient_is_on_both_sides(options, caplog):
    table = visits()
    federation = load(table, group="Patient ID", **options)
    patients = table.patient_id.to_numpy()
    for fold in (federation, *federation.other_folds):
        training, test = sides(fold)
        assert len(test) > 5
        assert not set(patients[training]) & set(patients[test])
        assert pd.factorize(fold.test.groups)[0].tolist() == pd.factorize(patients[test])[0].tolist()
        assert fold.input_shape == (1,)
    tuning = validation_split(federation, 0)
    assert not any(np.isin(tuning.test.groups, own.groups).any() for own in tuning.clients.values())
    assert not tuning.other_folds
    assert "patient_id" not in caplog.text


def test_any_groups_leave_each_client_rows_and_stay_whole():
    rng, n_splits = np.random.default_rng(0), 0
    for seed in range(150):
        groups, owners = (
            rng.integers(rng.integers(2, 30), size=40),
            rng.integers(rng.integers(1, 12), size=40),
        )
        clients = {str(owner): np.flatnonzero(owners == owner) for owner in np.unique(owners)}
        folds, dates = [(None, None), (3, None), (None, rng.random(40))][seed % 3]
        try:
            found = hold_outs(clients, seed, folds=folds, groups=groups, dates=dates)
        except InputError:
            continue
        n_splits += 1
        backwards = hold_outs(dict(reversed(clients.items())), seed, folds=folds, groups=groups, dates=dates)
        for (kept, held), (_, held_backwards) in zip(found, backwards, strict=True):
            assert all(len(rows) for rows in kept.values())
            assert all(np.array_equal(held[name], held_backwards[name]) for name in clients)
            training, test = (np.concatenate(list(side.values())) for side in (kept, held))
            assert len(test) and not np.isin(groups[test], groups[training]).any()
    assert n_splits > 110


def test_sites_that_never_meet_hold_out_the_groups_that_pooling_does():
    table = visits(rows=1500, patients=300)
    groups = read_groups([table.patient_id])
    ((_, pooled),) = hold_outs(table.groupby("site").indices, 4, groups=groups)
    for name, own in table.groupby("site"):
        own_groups = read_groups([own.patient_id.str.lower()])
        ((_, held),) = hold_outs({name: np.arange(len(own))}, 4, groups=own_groups, sees_all=False)
        assert own.index[held[name]].tolist() == pooled[name].tolist()
    assert 100 < sum(map(len, pooled.values())) < 200


def test_an_id_is_one_group_in_any_spelling_and_an_empty_cell_is_alone():
    groups = read_groups([pd.Series(["007", "7.0", "70", "", "NA"]), pd.Series([7.0, 70.0, np.nan])])
    assert pd.factorize(groups)[0].tolist() == [0, 0, 1, 2, 3, 0, 1, 4]


def test_a_site_earns_nothing_from_coin_flips_once_its_patients_are_grouped():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(600, 80))
    honest = (features[:300, 0] > 0).astype(int)
    people = pd.DataFrame(features).add_prefix("x")
    people = people.assign(patient_id=rng.permutation(600), y=[*honest, *rng.integers(2, size=300)])
    clients = {"honest": people[:300], "visits": people.loc[np.repeat(np.arange(300, 400), 10)]}

    def earned(**options):
        federation = flce.load_table(clients, target="y", **options)
        settings = {"rounds": 10, "lr": 0.02, "utility": "accuracy", "empty": "constant", "threads": 1}
        return flce.estimate(federation, **settings).contributions["visits"]

    assert earned(ignore="patient_id", as_is="patient_id") > 0.15
    assert earned(group="patient_id") < 0.05


def test_ids_that_do_not_tie_rows_together_draw_no_warning(caplog):
    table = visits().drop(columns="patient_id")
    load(table.assign(id=table.groupby("site").cumcount(), case_no=np.arange(240) * 7 % 240))
    assert "--group" not in caplog.text


def test_a_given_test_set_gets_groups_and_is_checked_against_training(caplog):
    table = visits()
    is_test = table.patient_id < "P2"
    test = load(table[~is_test], test=table[is_test], group="patient_id").test
    assert len(set(test.groups)) == table.patient_id[is_test].nunique()
    assert "share their" not in caplog.text
    load(table[~is_test], test=pd.concat([table[is_test], table[~is_test][:3]]), group="patient_id")
    assert f"3 of {is_test.sum() + 3} test rows share their 'patient_id'" in caplog.text
    without = load(table[~is_test], test=table[is_test].drop(columns="patient_id"), group="patient_id").test
    assert len(set(without.groups)) == len(without)


def test_the_latest_rows_of_each_client_are_held_out(caplog):
    table = visits().drop(columns="patient_id")
    table.loc[:1, "seen"] = pd.NaT
    federation = load(table, latest="seen")
    training, test = sides(federation)
    last_trained, tested = (
        table.iloc[training].groupby("site").seen.max(),
        table.iloc[test].groupby("site").seen,
    )
    assert (last_trained < tested.min()).all()
    assert (abs(tested.size() - table.groupby("site").size() / 10) <= 1.5).all()
    assert {0, 1} <= set(training) and "no 'seen': 2" in caplog.text
    assert not federation.held_out
    as_numbers = table.assign(seen=table.seen.dt.day_of_year)
    assert load(as_numbers, latest="seen", seed=5).digest == federation.digest


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%d%m%Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates_are_read_in_any_form(form):
    dates = pd.Series(pd.to_datetime(["2024-02-01", "2023-12-31", None, "1999-01-02"]))
    np.testing.assert_array_equal(
        read_dates({"a.csv": dates.dt.strftime(form)}), [1706745600, 1703980800, np.nan, 915235200]
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/04/2024"], "'01/02/2024', and the others do not settle"),
        (["13/02/2024", "02/13/2024"], "'02/13/2024' in row 1, which is not a date in the column's format"),
        (["2024-02-01", "13/02/2024"], "'13/02/2024' in row 1"),
        (["2024-02-01 10:00", "2024-02-01 25:00"], "'2024-02-01 25:00' in row 1"),
        (["2024-02-01", "soon"], "'soon' in row 1"),
        (["2024-02-01", "2024-02-30"], "'2024-02-30' in row 1"),
        (["2024-02-01", "2024-13-01"], "'2024-13-01' in row 1"),
    ],
)
def test_doubtful_dates_are_refused(cells, message):
    with pytest.raises(InputError, match=message):
        read_dates({"a.csv": pd.Series(cells, name="seen")})


def test_a_date_may_have_a_time_of_day_or_none():
    cells = ["1970-01-02", "1970-01-02 9:30", "1970-01-02T01:00:00+02:00", "1970-01-02, 1:00 PM"]
    assert (read_dates({"a.csv": pd.Series(cells)}) / 3600).tolist() == [24, 33.5, 23, 37]


def latest_rows(cells):
    """Return the positions of the rows that `latest` holds out, given the cells of its column."""
    rows = np.arange(len(cells))
    table = pd.DataFrame({"site": "a", "seen": list(cells), "row": rows + 0.5, "y": rows % 2})
    return sides(load(table, latest="seen"))[1].tolist()


DAYS = pd.date_range("2020-09-01", periods=40, freq="5D")
MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS")


@pytest.mark.parametrize(
    "cells",
    [
        DAYS.strftime("%d%m%Y"),
        DAYS.strftime("%d%m%Y").astype(int),
        DAYS.strftime("%m%d%Y"),
        DAYS.strftime("%Y%m%d").astype(int),
        DAYS.strftime("%m/%d/%y"),
        (DAYS - pd.DateOffset(years=22)).strftime("%y-%m-%d"),
        MONTHS.strftime("%m.%Y"),
        MONTHS.strftime("%m.%Y").astype(float),
        MONTHS.strftime("%m/%Y"),
        MONTHS.strftime("%d/%m/%Y"),  # With the month first, these are in the same order.
    ],
    ids=lambda cells: repr(cells[0]),
)
def test_the_latest_rows_are_found_however_dates_are_written(cells):
    assert latest_rows(cells) == [36, 37, 38, 39]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (DAYS.strftime("%y-%m-%d"), "'20-09-01', .* whether that is 2001-09-20 or 2020-09-01"),
        (DAYS.strftime("%d-%m-%y"), "do not settle"),
        (["01022021", "02012021"] * 20, "whether that is 2021-02-01 or 2021-01-02"),
        ([*DAYS.strftime("%d%m%Y"), "31022021"], "'31022021' in row 40"),
    ],
)
def test_no_rows_are_held_out_by_dates_whose_order_is_in_doubt(cells, message):
    with pytest.raises(InputError, match=message):
        latest_rows(cells)


@pytest.mark.parametrize(
    "options", [{}, {"group": "patient_id"}, {"client_column": None, "clients": 3, "partition": "label"}]
)
def test_folds_test_every_row_once_and_leave_it_with_its_client(options):
    federation = load(
        visits().rename(columns={"row": "z"}), numeric="z", folds=4, as_is="patient_id", **options
    )
    folds = [federation, *federation.other_folds]
    assert len(folds) == 4 and all(fold.held_out for fold in folds)
    assert sorted(np.concatenate([sides(fold)[1] for fold in folds])) == list(range(240))
    owned = {(row, n) for fold in folds for n, own in fold.clients.items() for row in rows_of(fold, own)}
    assert len(owned) == 240
    for fold in folds:
        trained = np.concatenate([own.features[:, -1] for own in fold.clients.values()])
        assert trained.mean() == pytest.approx(0, abs=1e-5)


def test_every_fold_has_the_defaults_and_the_attack():
    settings = DataSettings(dataset="tictactoe", clients=3, folds=3, attack="free-ride")
    federation = load_federation(settings, 0)
    for fold in federation.other_folds:
        assert (fold.name, fold.defaults) == ("tictactoe", federation.defaults)
        assert [own.cheat for own in fold.clients.values()] == [Cheat("free-ride", 0), None, None]
    assert len(federation.other_folds) == 2 and federation.defaults


def test_only_a_random_hold_out_counts_as_one():
    table = visits()
    assert load(table, group="patient_id").held_out
    assert not load(table, test=table[:20]).held_out
    assert not load(table, hold_out=False).held_out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 3, "test": visits()}, "--folds applies to a hold-out that flce makes"),
        ({"folds": 3, "test": {"a": visits()}}, "--folds applies to a hold-out that flce makes"),
        ({"latest": "seen", "test": visits()}, "--latest applies to a hold-out that flce makes"),
        ({"folds": 3, "latest": "seen"}, "Give one of them"),
        ({"folds": 3, "hold_out": False}, "uses none"),
        ({"folds": 1}, "Bad folds"),
        ({"folds": 5, "group": "ward"}, "too few groups for 5 folds"),
        ({"group": "country"}, "No group can be held out"),
        ({"group": "patient"}, "no column 'patient' for --group. Did you mean 'patient_id'"),
        ({"group": "site"}, "both client and --group"),
        ({"latest": "y"}, "both target and --latest"),
        ({"latest": "country"}, "two different dates"),
        ({"latest": "patient_id"}, "not a date"),
    ],
)
def test_hold_outs_that_cannot_be_made_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load(visits().assign(ward=np.arange(240) % 3, country=1), **options)
