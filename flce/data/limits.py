"""The most data that flce takes. Each limit is checked before the memory is asked for."""

from flce.core.errors import InputError

MAX_CLIENTS = 100_000
MAX_CLASSES = 1_000
MAX_FOLDS = 20
MAX_WIDTH = 20_000
"""Columns of a table, and encoded features of a row."""
MAX_CELLS = 250_000_000
"""Rows times columns of one table."""
MAX_ENCODED = 1_000_000_000
"""Rows times encoded features: 4 GB of float32."""


def check_table(where: str, rows: int, columns: int) -> None:
    if columns > MAX_WIDTH:
        raise InputError(f"{where} has {columns:,} columns; the limit is {MAX_WIDTH:,}. Keep fewer columns.")
    if rows * columns > MAX_CELLS:
        raise InputError(f"{where} has more than {MAX_CELLS:,} cells, the limit. Save a sample of its rows.")


def check_encoded(rows: int, width: int) -> None:
    if rows * width > MAX_ENCODED:
        raise InputError(
            f"{rows:,} rows of {width:,} features are more than {MAX_ENCODED:,} values, the limit. "
            "Use fewer rows (--max-rows) or columns (--ignore)."
        )


def check_folds(folds: int, rows: int, width: int) -> None:
    if folds * rows * width > MAX_ENCODED:
        raise InputError(
            f"{folds} folds of {rows:,} rows with {width:,} features are more than {MAX_ENCODED:,} values, "
            "the limit. So many rows need no --folds: leave it out."
        )


def check_client_count(count: int) -> None:
    if count > MAX_CLIENTS:
        raise InputError(f"There are {count:,} clients; the limit is {MAX_CLIENTS:,}. Group them.")
