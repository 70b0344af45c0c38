"""The database of studies, and the lock that all of its workers share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import optuna
import sqlalchemy
from filelock import FileLock
from sqlalchemy.exc import SQLAlchemyError

from flce.core.errors import InputError
from flce.core.files import replacing
from flce.core.paths import cache_dir
from flce.tracking.databases import missing_driver, sqlite_path, sqlite_uri

STORAGE_ERRORS = (SQLAlchemyError, optuna.exceptions.StorageInternalError)
SERVER_LOCKS = {
    "postgresql": f"SELECT pg_advisory_xact_lock({int.from_bytes(b'flce')})",
    "mysql": "SELECT GET_LOCK('flce', 86400)",
    "mariadb": "SELECT GET_LOCK('flce', 86400)",
}
"""Each waits for a lock that the server releases when the connection ends, even if its process is killed."""


def _address() -> str:
    return os.environ.get("FLCE_OPTUNA_STORAGE") or sqlite_uri(cache_dir() / "optuna.db")


@contextmanager
def lock() -> Iterator[None]:
    """Held to create the database or start a trial, neither of which two workers can do at once."""
    address = _address()
    if statement := SERVER_LOCKS.get(sqlalchemy.make_url(address).get_backend_name()):
        with sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool).begin() as connection:
            connection.execute(sqlalchemy.text(statement))
            yield
    else:
        with FileLock((sqlite_path(address) or cache_dir() / "optuna.db").with_suffix(".lock")):
            yield


@contextmanager
def open_storage() -> Iterator[optuna.storages.RDBStorage]:
    """Open FLCE_OPTUNA_STORAGE, or else optuna.db in the cache folder."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    address = _address()
    path = sqlite_path(address)
    label = "FLCE_OPTUNA_STORAGE" if os.environ.get("FLCE_OPTUNA_STORAGE") else path
    try:
        try:
            storage = _open(address)
        except ImportError as error:
            raise InputError(f"Cannot use the studies in {label}: {missing_driver(error)}.") from None
        except RuntimeError as error:  # Another version of Optuna made the database, and this says which.
            raise InputError(f"Cannot use the studies in {label}: {error}") from None
        yield storage
    except STORAGE_ERRORS as error:
        cause = str(error.__cause__ or error).splitlines()[0].rstrip(".")
        remedy = (
            "Free some space or repair the database; to start afresh, move it away."
            if path
            else "Check that its server is up, and that the address is like postgresql://user@host/database."
        )
        raise InputError(f"Cannot use the studies in {label}: {cause}. {remedy}") from None


def _open(address: str) -> optuna.storages.RDBStorage:
    if (path := sqlite_path(address)) is None:
        with lock():
            return optuna.storages.RDBStorage(address)
    if not path.exists():
        with lock():
            if not path.exists():  # A kill must not leave a half-made database behind.
                with replacing(path) as partial:
                    optuna.storages.RDBStorage(sqlite_uri(partial)).engine.dispose()
    return optuna.storages.RDBStorage(address, {"connect_args": {"timeout": 60}})
