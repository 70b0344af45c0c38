import numpy as np
import pandas as pd

import flce
from flce.audit.detectors.screening import screen
from flce.core.progress import Progress
from flce.data.columns.outliers import has_extreme_targets
from flce.sources.settings import Settings


def four_sites(change):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(400, 3))
    targets = change(features @ [1, 2, -1] + 0.5 * rng.normal(size=400))
    table = pd.DataFrame(features, columns=list("abc")).assign(y=targets, site=np.repeat(list("ABCD"), 100))
    return flce.load_table(table, target="y", client_column="site")


def test_one_extreme_target_gets_nobody_flagged():
    federation = four_sites(lambda targets: np.where(np.arange(400) == 5, 9999, targets))
    settings = {"threads": 1, "method": "individual"}
    valuation = flce.estimate(federation, **settings)
    screening = screen(valuation, federation, Settings.parse(settings), Progress())
    assert screening.flags == []
    assert "a few extreme values of the target" in screening.notes[-1]


def test_a_skewed_target_is_still_examined():
    assert not has_extreme_targets(four_sites(lambda targets: np.exp(targets / 2)))
    assert has_extreme_targets(four_sites(lambda targets: np.where(np.arange(400) % 9, targets, -999)))
