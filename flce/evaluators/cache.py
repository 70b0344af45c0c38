"""Trained coalitions' scores on disk, in SQLite.

Format 1 is one table from a 32-byte key to little-endian float64 numbers followed by the CRC-32 of both.
"""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from flce.core.digests import digest
from flce.core.files import refuse_newer_format
from flce.core.paths import USE_ANOTHER_CACHE

FORMAT = 1
log = logging.getLogger("flce")


class Cache:
    """Maps keys to vectors. A fault of the disk or the file costs retraining, never the valuation."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "utilities.sqlite"
        self._warned = False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """Return the vectors that are stored and intact."""
        rows: list[tuple[bytes, bytes]] = []
        with self._surviving_faults():
            if self.path.exists():
                with self._connection() as connection:
                    for start in range(0, len(keys), 500):
                        part = keys[start : start + 500]
                        query = f"SELECT key, value FROM entries WHERE key IN ({','.join('?' * len(part))})"
                        rows += connection.execute(query, part)
        return {
            key: np.frombuffer(value[:-4], dtype="<f8")
            for key, value in rows
            if isinstance(value, bytes) and value == _sealed(key, value[:-4])
        }

    def put(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        """Store vectors in one transaction."""
        rows = [(key, _sealed(key, vector.astype("<f8").tobytes())) for key, vector in vectors.items()]
        with self._surviving_faults():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._connection() as connection:
                connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)

    def get_or_compute(self, key: Sequence[object], compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Return the array of floats under a key of JSON-like values. On a miss, compute it and store it."""
        hashed = bytes.fromhex(digest("array", *key))
        if (stored := self.get([hashed]).get(hashed)) is None:
            array = compute()
            stored = np.concatenate([[array.ndim], array.shape, array.ravel()], dtype=np.float64)
            self.put({hashed: stored})
        shape, numbers = np.split(stored[1:], [int(stored[0])])
        return numbers.reshape(shape.astype(int)).copy()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        # No write-ahead log: it does not work on the network file systems where clusters keep homes.
        with closing(sqlite3.connect(self.path, timeout=60)) as connection, connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            refuse_newer_format(f"The cache {self.path}", version, FORMAT, otherwise=USE_ANOTHER_CACHE)
            if version == 0:
                connection.execute("BEGIN IMMEDIATE")
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"
                )
                connection.execute(f"PRAGMA user_version = {FORMAT}")
            yield connection

    @contextmanager
    def _surviving_faults(self) -> Iterator[None]:
        try:
            try:
                yield
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    raise
                self._set_aside()
        except (sqlite3.Error, OSError) as error:
            if not self._warned:
                log.warning("The cache %s cannot be used (%s). Going on without it.", self.path, error)
            self._warned = True

    def _set_aside(self) -> None:
        with FileLock(self.path.with_suffix(".lock")):
            # Another process may have replaced the file already.
            connection = sqlite3.connect(self.path, timeout=60)
            with closing(connection), suppress(sqlite3.DatabaseError):
                if connection.execute("PRAGMA quick_check").fetchone() == ("ok",):
                    return
            kept = self.path.rename(self.path.with_suffix(f".corrupt-{time.time_ns()}"))
        log.warning("The cache was corrupt. It is kept as %s, and a new one was started.", kept)


def _sealed(key: bytes, payload: bytes) -> bytes:
    return payload + zlib.crc32(key + payload).to_bytes(4, "little")
