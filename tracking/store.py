"""The MLflow store: where it is, and a connection that may fail without failing the work."""

import logging
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from flce.core.errors import InputError
from flce.core.files import replacing
from flce.tracking.databases import missing_driver, sqlite_path, sqlite_uri
from flce.tracking.relocation import FILES_FOLDER, follow_moved_files
from flce.tracking.ui_port import UI_PORT, running_port

log = logging.getLogger("flce")

# MLflow reads these when it is imported. Its own defaults retry a dead server for several minutes.
# Five retries wait 0, 2, 4, 8 and 16 seconds, which outlasts a server's restart.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "5",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI, or else `mlflow.db` in the working folder. A file's path is absolute."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    path = sqlite_path(uri)
    _, mark, options = uri.partition("?")
    return sqlite_uri(path) + mark + options if path else uri


class Store:
    """Opening raises if the store cannot be reached. A later fault is reported once, and sets `failed`."""

    def __init__(self) -> None:
        self.uri = tracking_uri()
        self.failed = False
        self._path, parts = sqlite_path(self.uri), urlsplit(self.uri)
        self.label = str(self._path or self.uri.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1))
        """The file, or the address without its password."""
        self.is_server = parts.scheme in ("http", "https")
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        with self.required("open the MLflow store"):
            self._prepare()
            from mlflow import MlflowClient

            self.client = MlflowClient(self.uri)
            self.client.search_experiments(max_results=1)
        if self._path:
            follow_moved_files(self._path)

    @property
    def ui(self) -> str:
        """The address of the UI, whether or not it is running."""
        if self.is_server:
            return self.label.rstrip("/")
        return f"http://127.0.0.1:{running_port(self.uri) or UI_PORT}"

    @property
    def has_ui(self) -> bool:
        return self.is_server or running_port(self.uri) is not None

    @contextmanager
    def required(self, action: str) -> Iterator[None]:
        """Turn the fault of a step that comes before any work into an `InputError`."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # Each kind of store has exceptions of its own.
            remedy = "Check MLFLOW_TRACKING_URI, your credentials and that the store is up"
            problem = _known_problem(error) or f"{self.describe(error)}. {remedy}"
            raise InputError(f"Cannot {action} at {self.label}: {problem}, or use --no-tracking.") from None

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call the MLflow client, or return None if the store has failed."""
        if not self.failed:
            try:
                return getattr(self.client, method)(*args, **kwargs)
            except Exception as error:
                self.failed = True
                log.warning("MLflow at %s failed: %s. Going on without it.", self.label, self.describe(error))
        return None

    def attempt(self, method: str, *args: Any) -> None:
        """Make a call that may be lost. It is tried even after a fault, and its own fault is ignored."""
        with suppress(Exception), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "DELETE statement")  # Another process was first.
            if not self.is_server or self._server_answers():  # MLflow would wait out all its retries.
                getattr(self.client, method)(*args)

    def experiment(self, name: str) -> str:
        """Return the id of an experiment, which is created if need be."""
        from mlflow.exceptions import MlflowException

        with self.required(f"open the experiment {name!r}"):
            if self.client.get_experiment_by_name(name) is None:
                files = (self._path.parent / FILES_FOLDER).as_uri() if self._path else None
                tags = {"mlflow.experimentKind": "custom_model_development"}
                try:
                    self.client.create_experiment(name, files, tags)
                except MlflowException as error:  # Unless access is denied, another process was quicker.
                    if _known_problem(error):
                        raise
            experiment = self.client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment {name!r} is deleted or cannot be made. Name another --experiment."
            )
        return str(experiment.experiment_id)

    def describe(self, error: BaseException) -> str:
        """Return the cause of a fault in one line, without the store's password."""
        if problem := _known_problem(error):
            return problem
        while cause := error.__cause__ or error.__context__:
            error = cause
        return (str(error).replace(self.uri, self.label).splitlines() or [repr(error)])[0].rstrip(".")[:300]

    def _prepare(self) -> None:
        if self.is_server:
            self._server_answers()  # It raises at once if nothing listens there.
        elif self._path:
            _create_database(self._path)
        elif urlsplit(self.uri).port or "@" in self.uri:
            import sqlalchemy

            sqlalchemy.create_engine(self.uri).connect().close()  # MLflow would retry for two minutes.

    def _server_answers(self) -> bool:
        import requests

        with suppress(requests.exceptions.SSLError):  # MLflow has its own settings for certificates.
            return requests.get(f"{self.ui}/health", timeout=5).status_code < 500
        return True


def _known_problem(error: BaseException) -> str | None:
    """Return the cause and the remedy of a missing driver, of a newer store, or of denied access."""
    from mlflow import __version__
    from mlflow.exceptions import MlflowException
    from requests import HTTPError

    if isinstance(error, ImportError):
        return missing_driver(error)
    revision = re.search(r"(?:schema \(found version |locate revision identified by ')(\w+)", str(error))
    if revision and not _is_known_revision(revision[1]):  # MLflow's own advice is to upgrade the store.
        return (
            f"the store was written by a newer MLflow than this one, {__version__}. Install that with "
            "`pip install -U mlflow`, or name another store in MLFLOW_TRACKING_URI"
        )
    status = None
    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    elif isinstance(error, HTTPError) and error.response is not None:  # Files are sent without that wrapper.
        status = error.response.status_code
    if status in (401, 403):
        return (
            f"access was denied (HTTP {status}). Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and "
            "MLFLOW_TRACKING_PASSWORD, for an account that has permission"
        )
    return None


def _is_known_revision(revision: str) -> bool:
    migrations = Path(str(resources.files("mlflow.store.db_migrations")), "versions")
    return revision == "None" or any(migrations.glob(f"{revision}_*.py"))


def _create_database(path: Path) -> None:
    """MLflow builds a database in many steps, which a second process or a kill would leave broken."""
    if path.exists():
        return
    from mlflow import MlflowClient

    with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if not path.exists():
            log.info("Creating the MLflow store %s.", path)
            MlflowClient(sqlite_uri(Path(folder, "mlflow.db"))).search_experiments(max_results=1)
            with replacing(path) as partial:
                shutil.copy(Path(folder, "mlflow.db"), partial)
