"""Real tables whose rows belong to natural clients. Each has the columns `site` and `y`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.core.paths import data_dir
from flce.data.builtin.tables import builtin_table
from flce.data.columns.inference import Variable


def impact() -> pd.DataFrame:
    """Patients with brain injuries, in 15 studies (Steyerberg et al., 2019)."""
    origin = "cran/metamisc, as data/impact.rda"
    table = read_placed(data_dir() / "impact" / "impact.csv", origin, "name", "type", "mort")
    return table.drop(columns="type").rename(columns={"name": "site", "mort": "y"})


def banks(share: float = 0.25) -> pd.DataFrame:
    """Bank's customers by their job. A call's duration is known only once it is over, so it is left out."""
    return by_column("bank", "job", 5, share, ("duration",))


def employers() -> pd.DataFrame:
    """Adult's people by the kind of their employer."""
    return by_column("adult", "workclass", 6, 0.25)


def by_column(
    dataset: str, column: str, n_sites: int, share: float, drop: tuple[str, ...] = ()
) -> pd.DataFrame:
    """Make a site of each of a column's commonest values, and keep a share of their rows."""
    table = as_cells(dataset).drop(columns=[*drop]).rename(columns={column: "site"})
    table = table[table.site.isin(table.site.value_counts().index[:n_sites])]
    return table.sample(frac=share, random_state=0).sort_index()


def as_cells(dataset: str) -> pd.DataFrame:
    """Return a built-in table as a site's file would hold it, with the target in the column y."""

    def cells(variable: Variable) -> Any:
        if variable.kind == "number":
            return variable.values
        return np.array([*(f"is {level}" for level in variable.levels), ""])[variable.values]

    table = builtin_table(dataset)
    return pd.DataFrame(
        {v.name: cells(v) for v in table.features if v.kind != "ignored"} | {"y": cells(table.target)}
    )


def read_placed(path: Path, repository: str, *columns: str) -> pd.DataFrame:
    """Read a table that users place in the data folder themselves."""
    try:
        table = pd.read_csv(path)
    except (OSError, ValueError):
        table = pd.DataFrame()
    if not {*columns} <= {*table.columns}:
        raise InputError(
            f"Put a table with the columns {', '.join(columns)} at {path} (FLCE_DATA_DIR sets the data "
            f"folder). The data are on GitHub, in {repository}."
        )
    return table
