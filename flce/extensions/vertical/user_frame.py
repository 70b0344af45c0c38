"""The clients' columns side by side, as pandas would have joined the users' own tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from flce.data.intake import Intake
from flce.data.originals import UserColumns
from flce.data.read.headers import header_key
from flce.data.read.mending import codes_for
from flce.data.recode import Recode
from flce.data.settings import TableSettings


def joined_titles(titles: Mapping[str, list[str]]) -> dict[str, dict[str, str]]:
    """Name each client's columns in the joined table. A title that several use becomes CLIENT: TITLE."""
    uses = Counter(header_key(title) for own in titles.values() for title in own)
    return {
        client: {title: f"{client}: {title}" if uses[header_key(title)] > 1 else title for title in own}
        for client, own in titles.items()
    }


def joined_intake(intake: Intake, titles: Mapping[str, list[str]], settings: TableSettings) -> Intake:
    """Have a model read the joined table. Each client's recodings apply to its own columns there."""
    assert intake.encoding is not None
    names, recode = {}, []
    for client, own in joined_titles(titles).items():
        for title, name in own.items():
            names[f"{client}: {title}"], key = name, header_key(title)
            if codes := codes_for(key, settings.missing):
                recode.append(Recode(column=name, missing=tuple(codes)))
            of_column = (each for each in settings.at_site(client).recode if header_key(each.column) == key)
            recode += [each.model_copy(update={"column": name}) for each in of_column]
    columns = tuple(replace(each, name=names.get(each.name, each.name)) for each in intake.encoding.columns)
    encoding = intake.encoding.model_copy(update={"columns": columns})
    return intake.model_copy(update={"encoding": encoding, "missing": (), "recode": tuple(recode)})


def joined_columns(
    columns: Mapping[str, UserColumns], titles: Mapping[str, list[str]], places: Mapping[str, np.ndarray]
) -> UserColumns:
    """Join the columns in the order of the clients.

    `places` has each person's position in each client's table, or one that is not in it.
    """
    names = joined_titles({client: titles[client] for client in columns})
    return UserColumns(
        partial(_frame, columns, names, places),
        tuple(names[client][title] for client, own in columns.items() for title in own.left_out),
        tuple(names[client][title] for client, own in columns.items() for title in own.categorical),
        {name: client for client, own in names.items() for name in own.values()},
    )


def columns_without(columns: UserColumns, clients: Sequence[str]) -> UserColumns:
    holders = {name: client for name, client in columns.holders.items() if client not in clients}
    left_out, categorical = (
        tuple(name for name in names if name in holders) for names in (columns.left_out, columns.categorical)
    )
    return UserColumns(
        lambda: columns.frame.loc[:, columns.frame.columns.isin(holders)], left_out, categorical, holders
    )


def _frame(
    columns: Mapping[str, UserColumns],
    names: Mapping[str, Mapping[str, str]],
    places: Mapping[str, np.ndarray],
) -> pd.DataFrame:
    parts = (own.read().rename(columns=names[name]).reindex(places[name]) for name, own in columns.items())
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
