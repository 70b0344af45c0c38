"""Writing a file so that nobody finds half of it, and refusing a file from a newer flce."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from flce.core.errors import InputError


@contextmanager
def replacing(path: Path, *, keep_permissions: bool = True) -> Iterator[Path]:
    """Yield a path to write to. When the block ends without an error, that file takes the place of `path`.

    A reader, a second writer or a crash thus finds the old file or the new one, and never a part of either.
    By default, the new file keeps the old one's permissions.
    """
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with naming(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        if keep_permissions and path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_private(path: Path, content: bytes) -> None:
    """Write a file that only its owner can ever read, in a folder of the same kind if that is new."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with replacing(path, keep_permissions=False) as partial:
        partial.touch(0o600)
        partial.write_bytes(content)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put a path in the message of a failed write, which by itself names none."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def refuse_newer_format(what: object, found: int, known: int, *, otherwise: str = "") -> None:
    """Raise if `what` was stored in a later format than this flce knows. `otherwise` is a second remedy."""
    if found > known:
        remedy = f"Upgrade flce, or {otherwise}." if otherwise else "Upgrade flce."
        raise InputError(f"{what} has format {found}, from a newer flce. {remedy}")
