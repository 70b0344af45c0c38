"""Finding the same people in several tables, by a column of keys."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.data.columns.groups import plain_ids
from flce.data.read.cells import LARGEST_EXACT, to_text
from flce.data.read.workbooks import check_no_errors

ABSENT = -1
"""The position of a person whom a table does not hold."""
log = logging.getLogger("flce")


def match_keys(columns: Mapping[str, pd.Series], holder: str, wanted: np.ndarray) -> dict[str, np.ndarray]:
    """Return, for each table, the position in it of each person, or `ABSENT`.

    `columns` holds the tables' keys, by what messages call the tables. The people are the `wanted` rows of
    the table `holder`. They come in the order of their keys, so the order of no table's rows matters.
    """
    keys = _as_compared({where: _read_keys(where, cells) for where, cells in columns.items()}, holder)
    people = pd.Index(keys[holder][wanted]).sort_values()
    positions = {where: pd.Index(own).get_indexer(people) for where, own in keys.items()}
    for where in (where for where in keys if (positions[where] == ABSENT).all()):
        raise InputError(
            f"No key of {where} is among those of {holder} that have a target. They look like "
            f"{_examples(columns[where])} and {_examples(columns[holder])}. Check --key, and write the keys "
            "alike in both."
        )
    for where in (where for where in keys if where != holder):
        if (strangers := ~keys[where].isin(keys[holder])).any():
            examples = _examples(columns[where][strangers.to_numpy()])
            log.warning(
                "Rows of %s that are left out because %s lacks their keys, such as %s: %d of %d.",
                *(where, holder, examples, strangers.sum(), len(strangers)),
            )
    return positions


def joint_key(table: pd.DataFrame, columns: Sequence[str]) -> pd.Series:
    """Make one key of several columns. It is empty if any of them is."""
    first, *others = parts = [plain_ids(to_text(table[name])) for name in columns]
    return first.str.cat(others, sep=" | ").mask(pd.concat(parts, axis=1).eq("").any(axis=1), "")


def _read_keys(where: str, cells: pd.Series) -> pd.Series:
    """Return keys as text, after checking that each names one row."""
    keys = to_text(cells)
    check_no_errors({where: keys}, "Write the keys there.")
    if (blank := keys.eq("")).any():
        row = keys.index[blank.argmax()]
        raise InputError(f"Row {row} of {where} has no key in {cells.name!r}. Fill it in or remove the row.")
    is_float = cells.dtype.kind == "f"
    if (cells.abs() >= LARGEST_EXACT).any() if is_float else keys.str.fullmatch(r"\d[.,]\d+[eE]\+\d\d").any():
        raise InputError(
            f"The keys in {cells.name!r} of {where} were rounded as floating-point numbers, so people may "
            "have merged. Export them again as text."
        )
    if (repeated := keys.duplicated()).any():
        key = keys.iloc[repeated.argmax()]
        first, second = keys.index[keys.eq(key)][:2]
        raise InputError(
            f"The key {key!r} is in rows {first} and {second} of {where}, and {repeated.sum():,} rows repeat "
            f"a key in all. Keep one row for each value of {cells.name!r}, or name another --key."
        )
    return keys


def _as_compared(keys: Mapping[str, pd.Series], holder: str) -> Mapping[str, pd.Series]:
    """Compare keys in their plain forms, unless some table tells two people apart by spelling alone."""
    plain = {where: plain_ids(own) for where, own in keys.items()}
    clashes = [where for where, own in plain.items() if own.duplicated().any()]
    for where, own in keys.items():
        respelled = (plain[where].isin(plain[holder]) & ~own.isin(keys[holder])).to_numpy()
        if not respelled.any():
            continue
        row = respelled.argmax()
        theirs = keys[holder][plain[holder].eq(plain[where].iloc[row])].iloc[0]
        found = f"{where} has the key {own.iloc[row]!r} where {holder} has {theirs!r}"
        if clashes:
            alike = plain[clashes[0]]
            first, second = keys[clashes[0]][alike.eq(alike[alike.duplicated()].iloc[0])].iloc[:2]
            raise InputError(
                f"{found}. They cannot be taken for one person, since {clashes[0]} has both {first!r} and "
                f"{second!r}. Write each person's key alike in all tables, and save the column as text."
            )
        log.warning(
            "%s. They are taken for one person, as are all %d keys that differ only in leading zeros, a "
            "final .0, case or spacing.",
            *(found[0].upper() + found[1:], respelled.sum()),
        )
    return keys if clashes else plain


def _examples(cells: pd.Series) -> str:
    return ", ".join(repr(key[:40]) for key in to_text(cells.iloc[:2]))
