"""Applying the user's codes for missing, and recodings, to a table's cells."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from flce.core.errors import InputError, suggest
from flce.data.name_order import label_key
from flce.data.read.cells import decimal_mark, read_numbers, spell, to_text, without_codes
from flce.data.read.headers import header_key
from flce.data.recode import Recode
from flce.data.settings import TableSettings

TEST_SET = "the test set"
"""What stands for a site's name, for the test set that the server holds."""


def mended(
    table: pd.DataFrame, settings: TableSettings, where: str, ids: Collection[str] = ()
) -> pd.DataFrame:
    """Return an untidied table with its cells mended. Clients' names and the columns `ids` are never codes.

    A recoding that still names a site applies to the rows that name it in the client column.
    """
    if not (settings.missing or settings.recode):
        return table
    decimal = settings.decimal or decimal_mark(table) or table.attrs.get("decimal")
    keys, result = [header_key(spell(title)) for title in table], table.copy(deep=False)
    client_key = header_key(settings.client_column) if settings.client_column else None
    sites = (
        to_text(table.iloc[:, keys.index(client_key)]) if client_key in keys else pd.Series("", table.index)
    )
    for position, (key, (_, cells)) in enumerate(zip(keys, table.items(), strict=True)):
        if key == client_key or key in map(header_key, ids):
            continue
        if codes := codes_for(key, settings.missing):
            cells = without_codes(cells, codes, decimal)
        for recode in (each for each in settings.recode if header_key(each.column) == key):
            rows = np.ones(len(cells), bool) if recode.site is None else sites.eq(recode.site).to_numpy()
            cells = to_text(cells).copy()
            cells[rows] = _recoded(cells[rows], recode, decimal, where).array
        result.isetitem(position, cells.array)
    return result


def check_recodes(settings: TableSettings, sites: Collection[str], columns: Collection[str]) -> None:
    """Refuse a recoding, or a code for missing, whose site or column is mistyped."""
    for recode in settings.recode:
        if recode.site is not None and recode.site not in (TEST_SET, *sites):
            raise InputError(
                f"recode names {recode.site!r}, which is no client. {suggest(recode.site, sites)}"
            )
    named = [code.rpartition("=")[0] for code in settings.missing if code[:1].isalpha() and "=" in code]
    for column in (*named, *(recode.column for recode in settings.recode)):
        if header_key(column) not in map(header_key, columns):
            raise InputError(
                f"--missing or recode names {column!r}, which is no column. {suggest(column, columns)}"
            )


def codes_for(key: str, missing: Collection[str]) -> list[str]:
    """A code holds for all columns, and one that is written as COLUMN=CODE for that column."""
    named = (code.rpartition("=") for code in missing)
    return [*missing, *(code for column, _, code in named if column and header_key(column) == key)]


def _recoded(cells: pd.Series, recode: Recode, decimal: str | None, where: str) -> pd.Series:
    if recode.missing:
        cells = without_codes(cells, recode.missing, decimal)
    written = cells
    for old, new in recode.labels:  # All at once, so that 2 → 1 and 1 → 0 do not chain.
        is_old = without_codes(written, [old], decimal).ne(written) | (
            written.map(label_key) == label_key(old)
        )
        cells = cells.mask(is_old, new)
    if recode.divide_by:
        numbers = read_numbers(cells, decimal).check(where) / recode.divide_by
        cells = to_text(pd.Series(numbers)).str.replace(".", "," if decimal == "," else ".")
    return cells
