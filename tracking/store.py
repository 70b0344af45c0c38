"""The MLflow store: where it is, and a connection that may fail without failing the work."""

import logging
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from flce.errors import InputError

UI_PORT = 5000
log = logging.getLogger("flce")

# MLflow reads these when it is imported. Its own defaults retry a dead server for several minutes.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def tracking_uri() -> str:
    """Return MLFLOW_TRACKING_URI, or else `mlflow.db` in the working folder. A file's path is absolute."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlflow.db"
    path = sqlite_path(uri)
    return f"sqlite:///{path.as_posix()}" if path else uri


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")).absolute() if uri.startswith("sqlite:///") else None


class Store:
    """Opening raises if the store cannot be reached. A later fault is reported once, and sets `failed`."""

    def __init__(self) -> None:
        self.uri = tracking_uri()
        self.failed = False
        parts = urlsplit(self.uri)
        self.label = self.uri.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1)
        """The address without its password."""
        self.is_server = parts.scheme in ("http", "https")
        self.ui = self.label.rstrip("/") if self.is_server else f"http://127.0.0.1:{UI_PORT}"
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        try:
            self._prepare()
            from mlflow import MlflowClient

            self.client = MlflowClient(self.uri)
            self.client.search_experiments(max_results=1)
        except Exception as error:  # Each kind of store has exceptions of its own.
            raise InputError(
                f"Cannot open the MLflow store at {self.label}: {self._describe(error)}. "
                "Check MLFLOW_TRACKING_URI and that the server is up, or use --no-tracking."
            ) from None

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call the MLflow client, or return None if the store has failed."""
        if not self.failed:
            try:
                return getattr(self.client, method)(*args, **kwargs)
            except Exception as error:
                self.failed = True
                log.warning(
                    "MLflow at %s failed: %s. Going on without it.", self.label, self._describe(error)
                )
        return None

    def experiment(self, name: str) -> str:
        """Return the id of an experiment, which is created if need be."""
        from mlflow.exceptions import MlflowException

        if self.client.get_experiment_by_name(name) is None:
            path = sqlite_path(self.uri)
            tags = {"mlflow.experimentKind": "custom_model_development"}
            with suppress(MlflowException):  # Another process was quicker.
                self.client.create_experiment(name, (path.parent / "mlruns").as_uri() if path else None, tags)
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise InputError(
                f"The MLflow experiment {name!r} is deleted or cannot be made. Name another --experiment."
            )
        return str(experiment.experiment_id)

    def _prepare(self) -> None:
        if self.is_server:
            import requests

            with suppress(requests.exceptions.SSLError):  # MLflow has its own settings for certificates.
                requests.get(f"{self.label.rstrip('/')}/health", timeout=5)
        elif path := sqlite_path(self.uri):
            _create_database(path)
        elif urlsplit(self.uri).port or "@" in self.uri:
            import sqlalchemy

            sqlalchemy.create_engine(self.uri).connect().close()  # MLflow would retry for two minutes.

    def _describe(self, error: BaseException) -> str:
        while cause := error.__cause__ or error.__context__:
            error = cause
        return (str(error).replace(self.uri, self.label).splitlines() or [repr(error)])[0].rstrip(".")[:300]


def _create_database(path: Path) -> None:
    """MLflow builds a database in many steps, which a second process or a kill would leave broken."""
    if path.exists():
        return
    from mlflow import MlflowClient

    with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        if not path.exists():
            log.info("Creating the MLflow store %s.", path)
            MlflowClient(f"sqlite:///{Path(folder).as_posix()}/mlflow.db").search_experiments(max_results=1)
            shutil.copy(Path(folder, "mlflow.db"), f"{path}.partial")
            Path(f"{path}.partial").replace(path)
