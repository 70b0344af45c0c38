"""Under folds, every row counts, whichever fold tests it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.audit.verify.retraining import check_source
from flce.core.progress import Progress
from flce.data.split.folds import as_folds
from flce.settings import Settings
from tests.live.sites import meet

QUICK = {"rounds": 2, "threads": 1, "utility": "log-loss"}
MEANS = {"model": "tests.sources.mean_models:InOnePiece", "threads": 1, "utility": "log-loss"}


def write_sites(names=("a", "b", "c"), rows=150, seed=0):
    rng = np.random.default_rng(seed)
    for name in names:
        x = rng.normal(size=rows)
        families = [f"{name}{number}" for number in rng.integers(8, size=rows)]
        table = pd.DataFrame(
            {"x": x, "family": families, "y": (x + rng.normal(0, 0.5, rows) > 0).astype(int)}
        )
        table.to_csv(f"{name}.csv", index=False)
    return [f"{name}.csv" for name in names]


def opened(is_live, files, **options):
    return meet([*map(Path, files)], **options) if is_live else flce.load_table(files, target="y", **options)


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("options", [{"ignore": "family"}, {"group": "family"}], ids=str)
def test_a_result_counts_the_rows_of_all_folds(is_live, options):
    valuation = flce.estimate(opened(is_live, write_sites(), folds=3, **options), **QUICK)
    assert valuation.data["rows"] == dict.fromkeys("abc", 150)


def test_data_quantity_pays_for_the_rows_of_all_folds():
    federation = flce.load_table(write_sites(), target="y", folds=3, group="family")
    assert flce.estimate(federation, utility="data-quantity").contributions == dict.fromkeys("abc", 150)


@pytest.mark.parametrize("utility", ["cosine-gradient", "information-gain"])
def test_a_utility_without_a_test_set_is_the_mean_of_the_folds(utility):
    federation = flce.load_table(write_sites(), target="y", folds=3, ignore="family")
    whole, *folds = (
        [*flce.estimate(each, **QUICK | {"utility": utility}).contributions.values()]
        for each in (federation, *federation.folds)
    )
    assert whole == pytest.approx(np.mean(folds, axis=0)) and whole != pytest.approx(folds[0])


def test_a_result_under_the_first_rules_verifies_by_the_first_fold_alone():
    federation = flce.load_table(write_sites(), target="y", folds=3, ignore="family")
    old = flce.estimate(federation.folds[0], utility="data-quantity")
    assert old.contributions == pytest.approx(dict.fromkeys("abc", 100))
    old = replace(old, data=old.data | {"digest": federation.digest}, record=replace(old.record, rules=1))
    settings = Settings(utility="data-quantity")
    checks = check_source(old, federation, settings, Progress(), sample=4, tolerance=0)
    assert [check.status for check in checks] == ["passed", "passed"]


def paid_rows(valuation):
    return valuation.record.ownership.held([*valuation.contributions]).sum(axis=1).tolist()


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
def test_shards_pay_equal_sites_alike_however_their_groups_fall(is_live, seed):
    files = write_sites(rows=300, seed=seed)
    options = {"method": "shard-shapley", "method_options": {"shard_rows": 100}}
    federation = opened(is_live, files, folds=3, group="family")
    assert paid_rows(flce.estimate(federation, **QUICK, **options)) == pytest.approx([200] * 3)


def test_a_newcomer_that_gives_no_test_rows_has_no_more_shards_than_the_others(flce_json):
    a, b, c = (write_sites(name, rows=300)[0] for name in "abc")  # The same rows, so of the same worth.
    given = "--target y --ignore family --folds 3 --rounds 2 --no-tracking --no-flags"
    flce_json(f"estimate --data {a} --data {b} {given} --output q1")
    federation = flce.load_table([a, b, c], target="y", ignore="family", folds=3, encoding_from="q1")
    assert federation.sizes.tolist() == [200, 200, 300]
    valuation = flce.estimate(
        federation, **MEANS, method="shard-shapley", method_options={"shard_rows": 100, "keep_repeats": True}
    )
    assert valuation.data["rows"] == dict.fromkeys("abc", 300)
    assert paid_rows(valuation) == pytest.approx([200] * 3)
    assert float(flce.divide_pot(valuation, 9000).amounts["c"]) == pytest.approx(3000, abs=300)


SHARDS = {"method": "shard-shapley", "method_options": {"shard_rows": 100}}


def with_one_fold_that_varies():
    """Of three folds, the first two test on rows of one class."""
    folds = flce.load_table(write_sites(), target="y", folds=3, ignore="family").folds
    flat = [replace(fold, test=fold.test.take(np.flatnonzero(fold.test.targets))) for fold in folds[:2]]
    return as_folds([*flat, folds[2]])


def test_rows_that_folds_test_on_are_not_reported_as_repeats(caplog):
    federation = flce.load_table(write_sites(), target="y", folds=3, ignore="family")
    flce.estimate(federation, utility="data-quantity", **SHARDS)
    assert "do not count" not in caplog.text


def test_folds_that_are_left_out_still_count_as_folds(caplog):
    federation = with_one_fold_that_varies()
    valuation = flce.estimate(federation, **MEANS, **SHARDS)
    assert (valuation.test_set["folds"], paid_rows(valuation)) == (1, pytest.approx([100] * 3))
    assert "Left out 2 of 3 folds" in caplog.text and "do not count" not in caplog.text
    assert "--folds 5" not in str(valuation.uncertainty)
    with pytest.raises(flce.InputError, match="--folds trains several"):
        flce.estimate(federation, **QUICK, method="multi-round")
