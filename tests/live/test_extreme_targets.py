"""Live sites know, as pooled rows do, when a few far values set the scale of a regression target."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.data.columns.outliers import has_extreme_targets
from flce.live.server.clients import LiveClients
from tests.live.sites import meet, write_files


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"east": lambda y: y.mask(y.index == 5, 9999)}, True),
        (dict.fromkeys(["north", "south", "east"], lambda y: y.mask(y.index % 9 == 0, -999)), True),
        (dict.fromkeys(["north", "south", "east"], lambda y: np.exp(y / 25)), False),
        ({"east": lambda y: 100 * y}, False),
        ({"east": lambda y: (y / 1000).mask(y.index == 5, 20)}, False),  # It is far only at that site.
    ],
    ids=["plain", "one code", "codes at all sites", "skewed", "another unit", "usual elsewhere"],
)
def test_sites_find_extreme_targets_where_pooling_does(changes, expected):
    files = write_files("regression")
    for name, change in changes.items():
        table = pd.read_csv(f"{name}.csv")
        table.assign(y=change(table.y)).to_csv(f"{name}.csv", index=False)
    assert has_extreme_targets(flce.load_table(files, target="y", hold_out=False, as_is="y")) == expected
    assert LiveClients(meet(files, hold_out=False, as_is="y")).has_extreme_targets == expected


@pytest.mark.slow
def test_one_extreme_target_gets_no_honest_site_flagged():
    """On these rows, live sites B and D look harmful to a check that overlooks the 9999."""
    rng, files = np.random.default_rng(1), [Path(f"{name}.csv") for name in "ABCD"]
    for path in files:
        features = rng.normal(size=(100, 3))
        targets = features @ [1, 2, -1] + 0.5 * rng.normal(size=100)
        targets[5] = 9999 if path == files[0] else targets[5]
        pd.DataFrame(features, columns=[*"abc"]).assign(y=targets).round(3).to_csv(path, index=False)
    for federation in (
        flce.load_table(files, target="y", weighting="rows", as_is="y"),
        meet(files, as_is="y"),
    ):
        result = flce.report(flce.estimate(federation, method="individual", threads=1), federation)
        assert result.flags == []
        assert "a few extreme values of the target" in result.to_html()
