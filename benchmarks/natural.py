"""Real tables whose rows belong to natural clients. Each has the columns `site` and `y`."""

from collections.abc import Callable

import pandas as pd

from benchmarks.live import as_cells
from flce.core.paths import data_dir
from flce.data.builtin.tables import builtin_table


def heart() -> pd.DataFrame:
    table = as_cells("heart")
    for name, rows in (builtin_table("heart").clients or {}).items():
        table.loc[rows, "site"] = name
    return table


def impact() -> pd.DataFrame:
    """Patients with brain injuries, in 15 studies (Steyerberg et al., 2019)."""
    table = pd.read_csv(data_dir() / "impact" / "impact.csv")
    return table.drop(columns="type").rename(columns={"name": "site", "mort": "y"})


def by_column(
    dataset: str, column: str, n_sites: int, share: float, drop: tuple[str, ...] = ()
) -> pd.DataFrame:
    """Make a site of each of a column's commonest values, and keep a share of their rows."""
    table = as_cells(dataset).drop(columns=[*drop]).rename(columns={column: "site"})
    table = table[table.site.isin(table.site.value_counts().index[:n_sites])]
    return table.sample(frac=share, random_state=0).sort_index()


def banks(share: float = 0.25) -> pd.DataFrame:
    """A call's duration is known only once it is over, so it is left out."""
    return by_column("bank", "job", 5, share, ("duration",))


TUNED_ON: dict[str, Callable[[], pd.DataFrame]] = {"heart": heart, "IMPACT": impact, "banks by job": banks}
"""The plan's constants and the default utility were chosen on these."""
UNSEEN: dict[str, Callable[[], pd.DataFrame]] = {
    "Adult by employer": lambda: by_column("adult", "workclass", 6, 0.25),
    "Dota2 by region": lambda: by_column("dota2", "cluster", 5, 0.5),
    "wine by colour": lambda: by_column("wine", "colour", 2, 1),
}
