"""Finished cells on disk.

Format 1 is a JSON file per cell, named after its key: `{"format": 1, "rows": [...]}`.
"""

import json
import logging
from pathlib import Path

from flce.core.files import refuse_newer_format, replacing
from flce.core.paths import USE_ANOTHER_CACHE, cache_dir
from flce.pipelines.studies.cell import CellRows

FORMAT = 1
log = logging.getLogger("flce")


class CellStore:
    """A damaged file or a full disk costs the cell's work again, never the study."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or cache_dir() / "studies"

    def get(self, key: str) -> CellRows | None:
        try:
            content = json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return None
        match content:
            case {"format": int(version)} if version > FORMAT:
                refuse_newer_format(self._path(key), version, FORMAT, otherwise=USE_ANOTHER_CACHE)
            case {"format": 1, "rows": list(rows)}:
                return rows
        return None

    def put(self, key: str, rows: CellRows) -> None:
        path = self._path(key)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial:
                partial.write_text(json.dumps({"format": FORMAT, "rows": rows}), "utf-8")
        except OSError as error:
            log.warning(
                "Cells cannot be kept in %s (%s), so they will not resume.", self.folder, error.strerror
            )

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.json"
