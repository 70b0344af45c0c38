"""Groups, dates, folds, slices and portions of the rows at live sites, against the same rows pooled."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.live.connect import open_live
from flce.live.protocol.messages import Request, pack, unpack
from tests.live import sites
from tests.live.sites import InProcess, make_site, write_files

QUICK = {"rounds": 2, "lr": 0.05, "threads": 1, "utility": "log-loss"}
meet = partial(sites.meet, as_is="patient")
load_table = partial(flce.load_table, as_is="patient")


@pytest.fixture
def files():
    """Each patient has three visits."""
    paths = write_files(sizes={"north": 240, "south": 150})
    for path in paths:
        table = pd.read_csv(path)
        table["patient"] = [f"Secret {path.stem} {row // 3}" for row in table.index]
        table["day"] = pd.date_range("2024-01-01", periods=len(table), freq="5D").strftime("%Y-%m-%d")
        table.to_csv(path, index=False)
    return paths


def everything_sent(live):
    return b"".join(reply for _, _, reply in live.connection.transport.messages)


@pytest.mark.parametrize(
    "data",
    [{"group": "patient", "folds": 3, "explain_by": "ward"}, {"latest": "day", "explain_by": "y"}],
    ids=str,
)
def test_hold_outs_intervals_and_parts_are_those_of_the_pooled_rows(files, data):
    live = flce.estimate(meet(files, **data), **QUICK)
    pooled = flce.estimate(load_table(files, target="y", weighting="rows", **data), **QUICK)
    assert live.test_set == pooled.test_set and live.test_set["rows"] == (390 if "folds" in data else 39)
    assert live.contributions == pytest.approx(pooled.contributions, abs=1e-5)
    np.testing.assert_allclose([*live.intervals.values()], [*pooled.intervals.values()], atol=1e-5)
    assert list(live.slices) == list(pooled.slices) and len(live.slices) > 1
    for name, parts in pooled.slices.items():
        assert live.slices[name] == pytest.approx(parts, abs=1e-5)
    assert live.traffic["exchanges"] == 2 + 2 + 1  # All folds share each message.


LATEST_PATIENTS = {"latest": "day", "group": "patient"}


def test_sites_that_share_no_patient_hold_out_the_latest_ones_as_when_pooled(files):
    pooled = load_table(files, target="y", weighting="rows", **LATEST_PATIENTS)
    expected = flce.estimate(pooled, **QUICK).contributions
    silent = {"south": {"share_groups": False}}
    with pytest.raises(flce.InputError, match=r"'south' does not tell which it holds.*--separate-groups"):
        meet(files, silent, **LATEST_PATIENTS)
    confirmed = meet(files, silent, **LATEST_PATIENTS, separate_groups=True)
    assert confirmed.descriptions["south"].groups is None
    for live in (confirmed, meet(files, **LATEST_PATIENTS)):
        assert live.n_test_rows == 39
        assert flce.estimate(live, **QUICK).contributions == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("is_confirmed", [False, True])
def test_the_latest_patients_are_not_held_out_by_sites_that_share_some(files, is_confirmed):
    """The newest two patients of south were among the first of north, which would train on them."""
    table = pd.read_csv(files[1])
    table.loc[144:, "patient"] = ["secret NORTH 0"] * 3 + ["Secret north 1"] * 3
    table.to_csv(files[1], index=False)
    with pytest.raises(flce.InputError, match=r"'north' and 'south' share 2 of the values.*Pool the files"):
        meet(files, **LATEST_PATIENTS, separate_groups=is_confirmed)
    assert all(site.groups is None for site in meet(files, group="patient").descriptions.values())


@pytest.mark.parametrize(("column", "ending"), [("age", " or more"), ("day", " Q1")])
def test_sites_agree_on_the_ranges_of_numbers_and_dates(files, column, ending):
    north, south = (set(site.breakdown.slices) for site in meet(files, explain_by=column).test_sites.values())
    assert len(north & south) >= 3 and any(name.endswith(ending) for name in north)
    assert column == "day" or len(north | south) == 5


def test_a_site_names_no_slice_after_a_patient_or_a_few_rows(files):
    careful = {path.stem: {"min_label_rows": 5} for path in files}
    with pytest.raises(flce.InputError, match="does not name its test rows by an ID"):
        meet(files, careful, explain_by="patient")
    for site in meet(files, careful, explain_by="age").test_sites.values():
        assert site.summary_by_set.rows_by_set[site.breakdown.at_slices].min() >= 5


@pytest.mark.parametrize("data", [{"group": "patient", "folds": 2}, {}], ids=str)
def test_a_patient_with_many_visits_is_not_named_as_a_label(files, data):
    careful = {path.stem: {"min_label_rows": 3} for path in files}
    assert b"ecret" not in everything_sent(meet(files, careful, **data)).lower()


def test_a_site_with_one_fold_too_small_to_score_scores_none(files):
    live = meet([*files, *write_files(sizes={"tiny": 14})], {"tiny": {"min_label_rows": 5}}, folds=3)
    assert [fold.holdings["tiny"].n_rows for fold in (live, *live.other_folds())] == [14] * 3


def test_patients_on_both_sides_of_the_hold_out_are_counted_as_when_pooled(files):
    with pytest.raises(flce.InputError, match="of 39 test rows") as live:
        sites.meet(files)
    with pytest.raises(flce.InputError) as pooled:
        flce.load_table(files, target="y", weighting="rows")
    assert str(live.value) == str(pooled.value)


def test_the_advice_is_that_of_the_pooled_rows_and_takes_no_further_exchange(files):
    pooled = load_table(files, target="y", weighting="rows", group="patient")
    settings = QUICK | {"more_data": True, "dealt_folds": 2, "repeats": 2}
    found, expected = (flce.estimate(each, **settings) for each in (meet(files, group="patient"), pooled))
    for client in ("north", "south"):
        for own, other in (
            (found.more_data[client]["score"], expected.more_data[client]["score"]),
            (found.loss_without[client], expected.loss_without[client]),
        ):  # A site puts its groups into blocks by itself, which moves the margins a little.
            assert own[0] == pytest.approx(other[0], abs=1e-5) and own == pytest.approx(other, abs=1e-3)
        assert found.gain_over_alone[client][0] == pytest.approx(
            expected.gain_over_alone[client][0], abs=1e-5
        )
    plain = flce.estimate(meet(files, group="patient"), **settings | {"more_data": False, "cache": False})
    assert found.traffic["exchanges"] == plain.traffic["exchanges"] and not plain.loss_without


def test_a_precision_is_sought_as_when_pooled_and_its_first_seeds_are_announced(files, caplog):
    caplog.set_level("INFO", "flce")
    pooled = load_table(files, target="y", weighting="rows")
    found, expected = (flce.estimate(f, **QUICK, precision=50) for f in (meet(files), pooled))
    assert found.settings["repeats"] == expected.settings["repeats"] == 4
    assert found.uncertainty["counted"] == pytest.approx(expected.uncertainty["counted"], abs=1e-3)
    assert "'north' makes about 120 passes" in caplog.text  # 5 folds, 4 seeds, 2 rounds, and 3 models.


def test_a_site_trains_on_no_portion_under_its_minimum(files):
    live = meet(files, {"south": {"min_part_rows": 100}})
    assert [*flce.estimate(live, **QUICK, more_data=True).more_data] == ["north"]
    live = meet(files)
    flce.estimate(live, **QUICK, cache=False)
    header, arrays = unpack(live.connection.transport.messages[4][1])
    site = make_site(files[0], min_part_rows=20)
    for rows, count, error in (
        (19, 1, "no fewer than 20"),
        (20, 10**9, "more or larger shards"),
        (20, 1, None),
    ):
        header["tasks"][0]["portion"] = {
            "number": 0,
            "count": count,
            "rows": rows,
            "seed": [0],
            "keep_repeats": False,
        }
        found = unpack(site.answer(pack(Request.model_validate(header), arrays)))[0]["error"]
        assert error in found if error else found is None


def test_sites_cut_their_own_shards_and_a_repeated_row_counts_once(files):
    def shards(paths):
        valuation = flce.estimate(
            meet(paths, test=held), **QUICK, method="shard-shapley", method_options={"shard_rows": 75}
        )
        assert sum(valuation.contributions.values()) == pytest.approx(
            valuation.grand_utility - valuation.empty_utility
        )
        return valuation.record.ownership.held(["north", "south"])

    held = Path(shutil.copy(files[0], "held.csv"))
    once = shards(files)
    assert once.sum(axis=1).tolist() == [240, 150] and np.count_nonzero(once, axis=1).tolist() == [3, 2]
    pd.concat([pd.read_csv(files[1])] * 2).to_csv(files[1], index=False)
    np.testing.assert_array_equal(shards(files), once)


def test_a_site_runs_no_encoder_that_it_has_not_allowed(files):
    files[0].unlink()  # It refuses before it reads anything.
    with pytest.raises(flce.InputError, match=r"'north'.*does not allow the encoder some/model"):
        meet(files, text="patient", encoder="some/model")


@pytest.mark.parametrize("data", [{"test": "held.csv"}, {"folds": 2}], ids=str)
@pytest.mark.slow
def test_a_newcomer_under_an_earlier_encoding_retrains_only_its_own_coalitions(data, caplog):
    *files, new, _ = write_files(sizes={"north": 90, "south": 60, "new": 80, "held": 60})
    flce.estimate(live := meet(files, **data), **QUICK)
    (saved := Path("encoding.json")).write_text(live.saved_encoding.model_dump_json())
    found = flce.estimate(later := meet([*files, new], **data, encoding_from=saved), **QUICK)
    assert found.trained == 4 and ("held out from 'new'" in caplog.text) == ("folds" in data)
    sent_to_newcomer = [request for node, request, _ in later.connection.transport.messages if node == "new"]
    assert b"north" not in b"".join(sent_to_newcomer)

    pooled = {"target": "y", "weighting": "rows" if "folds" in data else None, **data}
    earlier = flce.load_table(files, **pooled)
    expected = flce.estimate(load_table([*files, new], **pooled, encoding_from=earlier), **QUICK)
    assert found.contributions == pytest.approx(expected.contributions, abs=1e-5)


def test_a_newcomer_holds_rows_out_if_the_earlier_test_set_is_gone_anyway(caplog):
    *files, new = write_files()
    (saved := Path("encoding.json")).write_text(meet(files).saved_encoding.model_dump_json())
    write_files(sizes={"north": 100})
    assert "east" in meet([*files, new], encoding_from=saved).test_sites
    assert "not the earlier period's" in caplog.text


@pytest.mark.parametrize(
    ("utility", "options"), [("average-precision", {}), ("cost", {"miss": 5, "false_alarm": 1})]
)
def test_the_metrics_for_rare_outcomes_are_the_pooled_ones(files, utility, options):
    settings = QUICK | {"utility": utility, "utility_options": options}
    live = flce.estimate(meet(files), **settings)
    pooled = flce.estimate(load_table(files, target="y", weighting="rows"), **settings)
    assert live.contributions == pytest.approx(pooled.contributions, abs=1e-6)
    assert live.by_site["south"] == pytest.approx(pooled.by_site["south"], abs=1e-6)


def test_a_rare_class_changes_the_default_utility(files):
    for path in files:
        table = pd.read_csv(path)
        table.assign(y=np.where(table.index % 25, "no", "yes")).to_csv(path, index=False)
    assert flce.estimate(meet(files, folds=2), rounds=1, threads=1).utility == "average-precision"


@pytest.mark.parametrize("utility", [None, "auc"])
@pytest.mark.slow
def test_a_fold_without_a_row_of_the_rare_class_is_left_out_of_the_mean(utility, caplog):
    """Of 1,200 rows, 12 are positive. The seed is the first under which the first fold tests none of them."""
    files = write_files(sizes={"north": 500, "south": 400, "east": 300})
    for path in files:
        table = pd.read_csv(path)
        table.assign(y=(table.dose.rank(ascending=False) <= len(table) / 100).astype(int)).to_csv(
            path, index=False
        )
    splits = (flce.load_table(files, target="y", weighting="rows", folds=5, seed=seed) for seed in range(99))
    seed, pooled = next((seed, split) for seed, split in enumerate(splits) if not split.test.targets.any())
    settings = {"rounds": 2, "lr": 0.05, "threads": 1, "seed": seed, "utility": utility}
    scored = [fold for fold in pooled.folds if fold.test.targets.any()]
    by_fold = [list(flce.estimate(fold, **settings).contributions.values()) for fold in scored]
    expected = dict(zip(pooled.names, np.mean(by_fold, axis=0), strict=True))
    live = open_live({"target": "y", "folds": 5}, InProcess(map(make_site, files)), seed=seed)
    for federation in (pooled, live):
        found = flce.estimate(federation, **settings)
        assert found.contributions == pytest.approx(expected, abs=1e-5)
        assert found.test_set["folds"] == len(scored) and found.test_set["classes"]["1"] == 12
        assert found.data["rows"] == {"north": 500, "south": 400, "east": 300}
    assert f"Left out {5 - len(scored)} of 5 folds" in caplog.text
