"""Where flce keeps its files."""

import os
from pathlib import Path

import platformdirs

USE_ANOTHER_CACHE = "set FLCE_CACHE_DIR to another folder"
"""The remedy for a cache that this flce cannot read."""


def cache_dir() -> Path:
    """Return the folder of cached utilities and studies: FLCE_CACHE_DIR, or the user's cache."""
    return Path(os.environ.get("FLCE_CACHE_DIR") or platformdirs.user_cache_dir("flce")).expanduser()


def data_dir() -> Path:
    """Return the folder that holds a folder per built-in data set: FLCE_DATA_DIR, or the cache's."""
    return Path(os.environ.get("FLCE_DATA_DIR") or cache_dir() / "data").expanduser()
