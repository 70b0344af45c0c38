"""SHA-256 digests of values and files, on which cache keys and seals rest."""

import hashlib
import json
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """Return the SHA-256 of JSON-like values; the order of a mapping's keys does not matter."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """A folder's digest covers the names and contents of all files below it."""
    if (path := path.expanduser()).is_dir():
        files = [file for file in path.rglob("*") if file.is_file()]
        return digest({file.relative_to(path).as_posix(): file_digest(file) for file in files})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
