from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.data.columns.outliers import has_extreme_targets
from tests.audit.detectors.screenings import examine, kinds
from tests.live.sites import meet


def four_sites(change):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 3))
    targets = change(features @ [1, 2, -1] + 0.5 * rng.normal(size=400))
    table, files = pd.DataFrame(features, columns=list("abc")).assign(y=targets), []
    for site, rows in table.groupby(np.repeat(list("ABCD"), 100)):
        rows.to_csv(path := Path(f"{site}.csv"), index=False)
        files.append(path)
    return files


def pooled(files):
    return flce.load_table(files, target="y", as_is="y")


@pytest.mark.parametrize("load", [pooled, partial(meet, as_is="y")])
def test_one_extreme_target_gets_nobody_flagged(load):
    screening = examine(load(four_sites(lambda targets: np.where(np.arange(400) == 5, 9999, targets))))
    assert (kinds(screening), screening.examined) == ({}, list("ABCD"))
    assert "a few extreme values of the target" in screening.notes[-1]


def test_a_skewed_target_is_still_examined():
    assert not has_extreme_targets(pooled(four_sites(lambda targets: np.exp(targets / 2))))
    assert has_extreme_targets(
        pooled(four_sites(lambda targets: np.where(np.arange(400) % 9, targets, -999)))
    )
