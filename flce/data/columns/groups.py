"""Rows that belong together, such as a patient's visits, and what happens when a split parts them."""

import hashlib
import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from flce.core.errors import InputError
from flce.data.columns.inference import ASKED, FREE_TEXT, ID_NUMBERS, Variable, has_id_name
from flce.data.columns.task_guess import FEW
from flce.data.name_order import label_key
from flce.data.read.cells import MISSING, CellsByTable, to_text
from flce.data.read.headers import header_key
from flce.data.settings import TableSettings

LEAST_SHARE = 0.02
"""An ID draws a warning if this share of the test rows have one that training rows have too."""
MOSTLY = 0.9
FEWEST_PERSONS = 9
"""A column that is named after people holds IDs if it has more values, and any other ID over `FEW`."""

_PERSONS = ("patient", "customer", "subject", "person", "participant", "user", "household", "mrn")
_PERSON = re.compile(rf"pid|({'|'.join(_PERSONS)}|pat)s?[\W_]?(code|name|num|number|no|nr|ref|id)?")
_COUNT = re.compile(r".*(no|nr|number|index)\W*")

log = logging.getLogger("flce")


def read_groups(parts: Sequence[pd.Series]) -> np.ndarray:
    """Number the groups in one column of several tables.

    A value has the same number in every table and at every site, however `plain_ids` finds it spelled.
    A row with an empty cell is a group of its own, with a negative number.
    """
    numbered: list[np.ndarray] = []
    for cells in parts:
        codes, spellings = pd.factorize(to_text(cells))
        ids = plain_ids(pd.Series(spellings, dtype="str"))
        groups = np.array([*map(_group_number, ids)], np.int64)[codes]
        own = -1 - (len(cells) << 32) - np.arange(len(cells))
        while any(np.isin(own[groups < 0], other).any() for other in numbered):  # A table of the same length.
            own -= len(cells)
        numbered.append(np.where(groups < 0, own, groups))
    return np.concatenate(numbered)


def plain_ids(ids: pd.Series) -> pd.Series:
    """Undo what spreadsheets and typists do to IDs: 007, '7, 7.0 and 7,0 are 7, and AB 1 is ab 1."""
    return ids.map(label_key).astype("str").str.replace(r"^'?0*(\d+?)(\.0*|,00?)?$", r"\1", regex=True)


def _group_number(label: str) -> int:
    if label in MISSING:
        return -1
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest()) >> 1


def may_name_a_person(column: str) -> bool:
    return has_id_name(column) or _is_named_after_people(column)


def _is_named_after_people(column: str) -> bool:
    return bool(_PERSON.fullmatch(column.lower().strip()))


def find_ids(
    features: Sequence[tuple[Variable, CellsByTable]], sizes: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Return the columns that may name whom a row is about, as numbers with -1 where empty.

    `sizes` holds the rows of each table, since some may lack such a column.
    """
    ids = {}
    for feature, parts in features:
        is_named = may_name_a_person(feature.name)
        if feature.reason in (ID_NUMBERS, FREE_TEXT) or (is_named and feature.reason in ("", ASKED)):
            cells = [parts.get(where, pd.Series(np.full(size, np.nan))) for where, size in sizes.items()]
            if any(part.dtype.kind not in "iuf" for part in cells):
                cells = [text.mask(text.str.lower().isin(MISSING)) for text in map(to_text, cells)]
            codes, distinct = pd.factorize(pd.concat(cells))
            if len(distinct) > (FEWEST_PERSONS if _is_named_after_people(feature.name) else FEW):
                ids[feature.name] = codes
    return ids


def count_parted_ids(
    ids: Mapping[str, np.ndarray], clients: Sequence[np.ndarray], training: np.ndarray, test: np.ndarray
) -> dict[str, int]:
    """Count, by column, the test rows whose ID a training row has too. `clients` holds each one's rows."""
    shared = {name: count_parted(codes, training, test) for name, codes in ids.items()}
    return {name: n for name, n in shared.items() if n and not _only_numbers_rows(ids[name], clients, test)}


def check_shared_ids(
    counts: Mapping[str, int], n_test_rows: int, settings: TableSettings, *, is_random: bool
) -> None:
    """Stop if flce's own hold-out parts the rows of an ID.

    A test set that the user chose may be meant to hold later rows of the same people, and a column such as
    `note` or `week_number` may just repeat. Those only draw a warning.
    """
    features = set(map(header_key, (*settings.categorical, *settings.numeric)))
    for name, shared in counts.items():
        if shared < max(2, LEAST_SHARE * n_test_rows) or settings.takes_as_is(name):
            continue
        found = (
            f"{shared:,} of {n_test_rows:,} test rows share their {name!r} with a training row. If such rows "
            "belong together, as a patient's visits do, a client is paid for what the model memorises. Pass "
            "the column to --group"
        )
        is_id = _is_named_after_people(name) or (has_id_name(name) and not _COUNT.fullmatch(name.lower()))
        if is_random and not settings.latest and is_id and header_key(name) not in features:
            raise InputError(f"{found}, or to --as-is if they do not.")
        log.warning("%s.", found)


def warn_of_shared_groups(name: str, shared: int, n_test_rows: int) -> None:
    """Warn if a test set that the user gave holds groups that are trained on."""
    if shared:
        log.warning(
            "%s of %s test rows share their %r with a training row, so a client may be paid for what the "
            "model memorises. Remove them from the test set, or let flce hold rows out.",
            *(f"{shared:,}", f"{n_test_rows:,}", name),
        )


def count_parted(numbers: np.ndarray, training: np.ndarray, test: np.ndarray) -> int:
    return int(np.sum(np.isin(numbers[test], numbers[training]) & (numbers[test] >= 0)))


def _only_numbers_rows(codes: np.ndarray, clients: Sequence[np.ndarray], test: np.ndarray) -> bool:
    """Tell whether each client counts its own rows from the same start, so that equal IDs mean nothing."""
    own = [codes[rows][codes[rows] >= 0] for rows in clients]
    if any(len(np.unique(ids)) < len(ids) for ids in own):
        return False
    longest = max(own, key=len)
    return all(np.isin(ids, longest).sum() >= MOSTLY * len(ids) for ids in (*own, codes[test]))
