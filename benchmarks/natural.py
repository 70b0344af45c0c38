"""The natural federations that the benchmarks measure on. Each table has the columns `site` and `y`."""

from collections.abc import Callable

import pandas as pd

from flce.data.builtin.tables import builtin_table
from flce.pipelines.studies.natural import as_cells, banks, by_column, employers, impact


def heart() -> pd.DataFrame:
    table = as_cells("heart")
    for name, rows in (builtin_table("heart").clients or {}).items():
        table.loc[rows, "site"] = name
    return table


TUNED_ON: dict[str, Callable[[], pd.DataFrame]] = {"heart": heart, "IMPACT": impact, "banks by job": banks}
"""The plan's constants and the default utility were chosen on these."""
UNSEEN: dict[str, Callable[[], pd.DataFrame]] = {
    "Adult by employer": employers,
    "Dota2 by region": lambda: by_column("dota2", "cluster", 5, 0.5),
    "wine by colour": lambda: by_column("wine", "colour", 2, 1),
}
