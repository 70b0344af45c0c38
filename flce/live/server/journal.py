"""Replies that took long to get, kept on disk until the valuation is over.

A server that was killed makes the very same requests when it is started again, and so finds them answered.
A file holds a reply after its SHA-256. It is named after the client and the request, version included.
"""

import hashlib
import logging
import shutil
from contextlib import suppress
from pathlib import Path

from flce.core.digests import digest

MOST_BYTES = 2**32
log = logging.getLogger("flce")


class Journal:
    """A fault of the disk costs only the ability to resume."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, MOST_BYTES
        self.has_earlier_run = folder.is_dir()

    def get(self, client: str, request: bytes) -> bytes | None:
        if self.has_earlier_run:
            with suppress(OSError):
                stored = self._path(client, request).read_bytes()
                if stored[:32] == hashlib.sha256(reply := stored[32:]).digest():
                    return reply
        return None

    def put(self, client: str, request: bytes, reply: bytes) -> None:
        self._room -= len(reply)
        if self._room >= 0:
            try:
                self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
                self._path(client, request).write_bytes(hashlib.sha256(reply).digest() + reply)
            except OSError as error:
                log.warning(
                    "Replies cannot be kept in %s (%s), so a stopped run starts anew.", self._folder, error
                )
                self._room = -1

    def remove(self, client: str, request: bytes) -> None:
        with suppress(OSError):
            self._path(client, request).unlink()

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _path(self, client: str, request: bytes) -> Path:
        return self._folder / digest(client, hashlib.sha256(request).hexdigest())
