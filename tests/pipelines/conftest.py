import sqlite3
from functools import cache

import alembic.util
import pytest
from sqlalchemy import Engine, event


@pytest.fixture(scope="session", autouse=True)
def revisions_loaded_once():
    """MLflow and Optuna load every revision of their schema for each new database, and each test has one."""
    load = alembic.util.load_python_file
    load_once = cache(load)

    def load_file(folder, name):
        return (load if name == "env.py" else load_once)(folder, name)  # Loading env.py runs the migrations.

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(alembic.util, "load_python_file", load_file)
        yield


@event.listens_for(Engine, "connect")
def without_waiting_for_the_disk(connection, _):
    """MLflow and Optuna commit hundreds of times in a test. Only a power cut could lose what is unflushed."""
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")
