"""What noise would cost a site, found at the site with noise that is never released."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.data.settings import TableSettings
from flce.summaries.file.summary import BLOCKS, SiteSummary
from flce.summaries.server.ridge import squared_errors
from flce.summaries.server.sums import JointSums
from flce.summaries.settings import SummarySettings
from flce.summaries.site.exact import exact_summary
from flce.summaries.site.mechanism import Mechanism
from flce.summaries.site.noisy import noisy_summary
from flce.summaries.site.reading import RowsToSum
from flce.summaries.site.summarize import SiteSource, read_rows

USUAL_EPSILONS = (1.0, 3.0, 8.0)
TRIALS = 10


def try_epsilon(
    data: SiteSource, epsilons: Iterable[float] = USUAL_EPSILONS, **settings: Any
) -> pd.DataFrame:
    """Return what each ε would leave of a site's worth. Nothing is spent, so keep the answer at the site.

    A row has the `mean`, `lowest` and `highest` of ten trials. Each finds, as a valuation would, the part
    of the target's variance that the site's file predicts by itself. At ε = ∞ there is no noise.

    Args:
        data: The site's table, as a path or a DataFrame.
        epsilons: The values to try.
        settings: Those of `summarize`, with a `plan`.
    """
    chosen = [SummarySettings.parse(settings | {"epsilon": epsilon}) for epsilon in epsilons]
    if not chosen:
        raise InputError("Give at least one ε to try.")
    return costs_of_noise(read_rows(data, chosen[0]), [float(each.epsilon or 0) for each in chosen])


def costs_of_noise(rows: RowsToSum, epsilons: Iterable[float]) -> pd.DataFrame:
    rng, found = np.random.default_rng(0), {}
    for epsilon in sorted({*epsilons}):
        trials = (noisy_summary(rows, Mechanism(epsilon, rehearsal=rng), rng) for _ in range(TRIALS))
        found[epsilon] = [*map(_predicted_alone, trials)]
    found[np.inf] = [_predicted_alone(exact_summary(rows, 1))]
    figures = {epsilon: (np.mean(own), min(own), max(own)) for epsilon, own in found.items()}
    return pd.DataFrame.from_dict(figures, "index", columns=["mean", "lowest", "highest"]).rename_axis(
        "epsilon"
    )


def _predicted_alone(summary: SiteSummary) -> float:
    """It is 0 if noise has left nothing to predict from, or if the target never varies."""
    try:
        joint = JointSums({"site": summary}, TableSettings())
    except InputError:
        return 0.0
    folds = [joint.fold(np.array([block])) for block in range(BLOCKS)]
    own = sum(squared_errors(f.coefficients(np.ones((1, 1), bool), 1.0), f.test).item() for f in folds)
    constant = sum(squared_errors(f.best_constant(), f.test).item() for f in folds)
    return 1 - own / constant if constant > 0 else 0.0
