"""Keeps a SQLite store and the `mlruns` folder beside it together when their folder is renamed or copied.

MLflow records each experiment's and run's folder as an absolute path, and has no call to change one. Its UI
reads those paths too, so they are corrected in the database itself.
"""

import logging
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

FILES_FOLDER = "mlruns"
log = logging.getLogger("flce")


@dataclass(frozen=True)
class _Place:
    """A recorded folder within an `mlruns` other than the one beside the database."""

    recorded: Path
    home: Path
    """The folder that held that `mlruns`."""
    here: Path
    """The same folder within the `mlruns` beside the database."""


def follow_moved_files(database: Path) -> None:
    """Point runs at their files beside the database, and have new runs keep theirs there too."""
    try:
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            _relocate(connection, database.parent)
    except sqlite3.Error as error:
        log.warning("The runs in %s cannot be pointed at the files beside it: %s.", database, error)


def _relocate(connection: sqlite3.Connection, folder: Path) -> None:
    runs = _elsewhere(connection, "SELECT run_uuid, artifact_uri FROM runs", folder)
    experiments = _elsewhere(connection, "SELECT experiment_id, artifact_location FROM experiments", folder)
    found_here = {key for key, place in runs.items() if _exists(place.here)}
    old_homes = {runs[key].home for key in found_here}
    old_homes |= {place.home for place in experiments.values() if not _exists(place.home)}
    for key, place in experiments.items():
        if place.home in old_homes:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                (place.here.as_uri(), key),
            )
    # `mlflow run` starts its run before flce can correct the experiment. Any other run whose files are not
    # here keeps its path, since they may be on a disk that is not mounted.
    launched = os.environ.get("MLFLOW_RUN_ID")
    for key, place in runs.items():
        starting = key == launched and place.home in old_homes and not _exists(place.recorded)
        if key in found_here or starting:
            connection.execute(
                "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?", (place.here.as_uri(), key)
            )


def _elsewhere(connection: sqlite3.Connection, query: str, folder: Path) -> dict[str, _Place]:
    """Of a query's keys and locations, return those in an `mlruns` that is not the one in `folder`."""
    from mlflow.utils.file_utils import local_file_uri_to_path

    places = {}
    for key, location in connection.execute(query).fetchall():
        recorded = Path(local_file_uri_to_path(location or ""))  # Not absolute if it is in a remote store.
        root = next((path for path in (recorded, *recorded.parents) if path.name == FILES_FOLDER), None)
        if root and recorded.is_absolute() and root.parent != folder:
            places[key] = _Place(recorded, root.parent, folder / recorded.relative_to(root.parent))
    return places


def _exists(folder: Path) -> bool:
    return os.path.isdir(folder)  # noqa: PTH112 (Path.is_dir raises for another account's private folder)
