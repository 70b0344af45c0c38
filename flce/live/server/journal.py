"""Replies that took long to get, kept on disk in a sealed form until the valuation is over.

A server that was killed makes the very same requests when it is started again, and so finds them answered.
The key follows from digests of the sites' rows, which the server is told and never stores. So what a killed
server leaves behind can be read only while all the sites are there again, with the same rows.
"""

import hashlib
import logging
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flce.core.digests import digest
from flce.core.files import write_private

MOST_BYTES = 2**32
KEPT_SECONDS = 7 * 24 * 3_600
NONCE_BYTES = 12
log = logging.getLogger("flce")


class Journal:
    """A fault of the disk costs only the ability to resume."""

    def __init__(self, parent: Path, secret: str) -> None:
        """Also deletes the journals in `parent` that nobody has resumed for a week."""
        self._folder, self._room = parent / digest("folder", secret)[:32], MOST_BYTES
        self._secret, self._cipher = secret, AESGCM(bytes.fromhex(digest("key", secret)))
        with suppress(OSError):
            for old in (
                each for each in parent.iterdir() if each.stat().st_mtime < time.time() - KEPT_SECONDS
            ):
                shutil.rmtree(old, ignore_errors=True)
        self.has_earlier_run = self._folder.is_dir()

    def get(self, client: str, request: bytes) -> bytes | None:
        if self.has_earlier_run:
            with suppress(OSError, InvalidTag, ValueError):
                stored = (path := self._path(client, request)).read_bytes()
                return self._cipher.decrypt(stored[:NONCE_BYTES], stored[NONCE_BYTES:], path.name.encode())
        return None

    def put(self, client: str, request: bytes, reply: bytes) -> None:
        self._room -= len(reply)
        if self._room >= 0:
            path, nonce = self._path(client, request), os.urandom(NONCE_BYTES)
            try:
                write_private(path, nonce + self._cipher.encrypt(nonce, reply, path.name.encode()))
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
        return self._folder / digest(self._secret, client, hashlib.sha256(request).hexdigest())
