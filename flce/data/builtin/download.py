"""The files of the built-in data sets: found in the data folder, or downloaded and checked."""

import hashlib
import logging
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

import pooch
import requests

from flce.core.errors import InputError
from flce.core.paths import data_dir

BROKEN_ARCHIVE = (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error)
TIMEOUT = 30


def fetch(dataset: str, url: str, sha256: str, *, content: Callable[[Path], bytes] = Path.read_bytes) -> Path:
    """Return the path of a data set's file, downloading it if it is not in the data folder.

    `sha256` is that of `content(path)`, since archives get repacked around the same members. Only a
    download is checked, and it gets its name once it has passed; a file that the user placed is trusted.
    """
    path = data_dir() / dataset / Path(urlsplit(url).path).name
    if path.is_file():
        return path
    remedy = f"Try again, or download it yourself and put it at {path} (FLCE_DATA_DIR sets the data folder)."
    logging.getLogger("flce").info("Downloading %s", url)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".download-") as folder:
            download = Path(folder) / path.name
            pooch.HTTPDownloader(timeout=TIMEOUT)(url, str(download), None)
            if _checksum(download, content) != sha256:
                raise InputError(f"The download of {url} is incomplete or altered: wrong checksum. {remedy}")
            download.replace(path)
    except OSError as error:  # The errors of requests are among these.
        raise InputError(f"Could not download {url} ({_cause(error)}). {remedy}") from error
    return path


def _cause(error: OSError) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the transfer broke off"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate was not accepted"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "no connection"
    return str(error)


def _checksum(path: Path, content: Callable[[Path], bytes]) -> str | None:
    try:
        return hashlib.sha256(content(path)).hexdigest()
    except BROKEN_ARCHIVE:
        return None
