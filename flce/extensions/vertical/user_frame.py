"""The clients' columns side by side, as pandas would have joined the users' own tables."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd

from flce.data.originals import UserColumns


def joined_columns(
    columns: Mapping[str, UserColumns], titles: Mapping[str, list[str]], places: Mapping[str, np.ndarray]
) -> UserColumns:
    """Join the columns in the order of the clients. A title that several clients use becomes CLIENT: TITLE.

    `places` has each person's position in each client's table, or one that is not in it.
    """
    uses = Counter(title for own in titles.values() for title in own)
    names = {
        client: {title: f"{client}: {title}" if uses[title] > 1 else title for title in titles[client]}
        for client in columns
    }
    return UserColumns(
        partial(_frame, columns, names, places),
        tuple(names[client][title] for client, own in columns.items() for title in own.left_out),
        tuple(names[client][title] for client, own in columns.items() for title in own.categorical),
        {name: client for client, own in names.items() for name in own.values()},
    )


def _frame(
    columns: Mapping[str, UserColumns],
    names: Mapping[str, Mapping[str, str]],
    places: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    parts = (own.read().rename(columns=names[name]).reindex(places[name]) for name, own in columns.items())
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
