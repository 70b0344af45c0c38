"""Finding the row of a file that names its columns."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence

from flce.core.errors import InputError
from flce.data.name_order import label_key

HEADER_ROWS = 50
"""The header must be among a file's first rows."""


def header_key(name: str) -> str:
    """Return a form of a column's name in which `Client ID` and `client_id` are the same."""
    return label_key(name.replace("_", " "))


def find_header(rows: Sequence[Sequence[str]], expect: Sequence[str]) -> tuple[tuple[int, int], int]:
    """Return a score, and the position of the header: the first wide row with most expected names."""
    wanted = {header_key(name) for name in expect}
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = Counter(width for width in widths if width).most_common(1)
    if not usual:
        return (-1, 0), 0
    # A title or a note such as "Target: income" fills fewer cells than a header does.
    wide = [i for i, width in enumerate(widths) if width > usual[0][0] / 2]
    found = {i: len(wanted & {header_key(cell) for cell in rows[i]}) for i in wide}
    header = max(wide, key=lambda i: (found[i], found[i] and widths[i] >= usual[0][0]))
    agreeing = sum(len(row) == len(rows[header]) for row in rows[header:]) if widths[header] > 1 else 0
    return (found[header], agreeing), header


def check_header(where: str, rows: Sequence[Sequence[str]], header: int, expect: Sequence[str]) -> None:
    """Refuse a header that is really a row of data: its cells are numbers, or occur again below."""
    names = [header_key(cell) for cell in rows[header]]
    if not expect or names in ([str(first + i) for i in range(len(names))] for first in (0, 1)):
        return  # pandas numbers the columns that have no names.
    wanted = {header_key(name): name for name in expect}
    absent = [name for key, name in wanted.items() if key not in names]
    numbers = {i for i, name in enumerate(names) if re.fullmatch(r"[+-]?[\d.,]+(e[+-]?\d+)?", name)}
    repeated: set[int] = set()
    for row in rows[header + 1 :]:
        same = {i for i, (name, cell) in enumerate(zip(names, row, strict=False)) if name == header_key(cell)}
        if len(same) < len(names):  # Joined files repeat the whole header.
            repeated |= {i for i in same if names[i]}
    if len(numbers | repeated) < sum(map(bool, names)) / 2:
        return
    shown = ", ".join(cell.strip() for cell in rows[header][:5])[:80]
    message = (
        f"{where} seems to have no header row: row {header + 1} ({shown}) looks like data. Add a first row "
        "that names the columns."
    )
    if absent:
        close = difflib.get_close_matches(absent[0], rows[header], n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise InputError(f"{message} It has no column {absent[0]!r}.{hint}")
    if all(names.index(key) in repeated for key in wanted):  # As with --target yes.
        raise InputError(message)
