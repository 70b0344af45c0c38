"""MLflow runs. With tracking off, or once the store has failed, every call does nothing."""

import json
import logging
import math
import os
import re
import time
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flce.tracking.orphans import PROCESS_TAG, end_orphans, heartbeat, this_process
from flce.tracking.store import Store

log = logging.getLogger("flce")


class Run:
    def __init__(
        self, store: Store | None = None, experiment_id: str = "", run_id: str | None = None
    ) -> None:
        self.store = store
        self.experiment_id = experiment_id
        self.unsaved: str | None = None
        """Why the files did not reach --output. Like a failed store, that does not stop the result."""
        self.error: str | None = None
        """Set this if part of the work failed and the rest went on. The run then ends as FAILED."""
        self._id = run_id
        self._description: list[str] = []
        self._waiting: dict[str, list[Any]] | None = None

    @property
    def id(self) -> str | None:
        """None unless everything so far was logged."""
        return self._id if self.store and not self.store.failed else None

    @property
    def failed(self) -> bool:
        """Whether tracking was wanted and has stopped working."""
        return self.store is not None and self.store.failed

    @property
    def link(self) -> str | None:
        if self.store is None or self.id is None:
            return None
        page = f"experiments/{self.experiment_id}/runs/{self.id}"
        return f"{self.store.ui}/#/{page}?workflowType=machine_learning"

    def params(self, values: Mapping[str, Any], prefix: str = "settings") -> None:
        """Log under a prefix: `mlflow run` has logged the bare names, and a key cannot change its value."""
        if self.id:
            from mlflow.entities import Param

            params = [Param(f"{prefix}.{key}", _text(value)) for key, value in _keyed(values).items()]
            self._call("log_batch", params=params)

    def tags(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self._call("set_tag", key, _text(value))

    def shared_tags(self, values: Mapping[str, Any]) -> None:
        """Set tags that another process may be setting too. The store refuses the slower of the two."""
        for key, value in values.items():
            if self.store and self.id:
                self.store.attempt("set_tag", self.id, key, _text(value))

    def remove_tags(self, *keys: str) -> None:
        for key in keys:
            if self.store and self.id:
                self.store.attempt("delete_tag", self.id, key)  # It may be gone already.

    def describe(self, paragraphs: Iterable[str]) -> None:
        """Add to the description at the top of the run's page, which is Markdown."""
        self._description += paragraphs
        self.tags({"mlflow.note.content": "\n\n".join(self._description)})

    def metrics(self, values: Mapping[str, Any], prefix: str = "") -> None:
        """Log the finite numbers among the values as `prefix/name`. A prefix is a section in the UI."""
        numbers = {key: value for key, value in _keyed(values).items() if isinstance(value, int | float)}
        self._log_points((f"{prefix}/{key}".lstrip("/"), value, 0) for key, value in numbers.items())

    def series(self, values: Mapping[str, Iterable[float]], prefix: str, first_step: int = 0) -> None:
        """Log each sequence as one stepped metric, `prefix/name`."""
        self._log_points(
            (f"{prefix}/{key}", value, step)
            for key, sequence in _keyed(values).items()
            for step, value in enumerate(sequence, first_step)
        )

    def artifacts(self, folder: Path) -> None:
        self._call("log_artifacts", str(folder))

    def dataset(self, name: str, digest: str) -> None:
        """Fill the UI's Dataset column, which takes a digest of up to 36 characters."""
        if self.id:
            from mlflow.entities import Dataset, DatasetInput

            self._call("log_inputs", [DatasetInput(Dataset(name, digest[:32], "code", '{"tags": {}}'), [])])

    @contextmanager
    def batched(self) -> Iterator[None]:
        """Send the block's parameters and metrics together at its end, since each call to MLflow is slow."""
        waiting: dict[str, list[Any]] = {"params": [], "metrics": []}
        self._waiting = waiting
        try:
            yield
        finally:
            self._waiting = None
        self._call("log_batch", **waiting)

    @contextmanager
    def child(self, name: str, kind: str, colour: str | None = None) -> Iterator["Run"]:
        child = Run(self.store, self.experiment_id)
        if self.store and self.id:
            tags = {"mlflow.parentRunId": self.id, "flce.kind": kind, PROCESS_TAG: this_process()}
            tags |= {"mlflow.runColor": colour} if colour else {}
            created = self.store.call("create_run", self.experiment_id, tags=tags, run_name=name)
            child._id = created and created.info.run_id
        with child._ending():
            yield child

    @contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.error = str(error) or type(error).__name__
            self._end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise
        self._end("FAILED" if self.error else "FINISHED")

    def _end(self, status: str) -> None:
        if self.error:
            self.tags({"flce.error": self.error[:2_000]})
        self._call("set_terminated", status)
        if self.store and self.failed and self._id:
            # Part of the run is missing. If the store is back, it should not show the run as still going.
            self.store.attempt("set_terminated", self._id, "FAILED")

    def _log_points(self, points: Iterable[tuple[str, float, int]]) -> None:
        if self.id:
            from mlflow.entities import Metric

            now = int(time.time() * 1000)
            metrics = [Metric(key, float(v), now, int(step)) for key, v, step in points if math.isfinite(v)]
            self._call("log_batch", metrics=metrics)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> None:
        if method == "log_batch" and self._waiting is not None:
            for kind, items in kwargs.items():
                self._waiting[kind] += items
        elif self.store and self.id:
            self.store.call(method, self.id, *args, **kwargs)


@contextmanager
def start_run(name: str, kind: str, experiment: str | None = None, *, enabled: bool = True) -> Iterator[Run]:
    """Start a run, or take up the one that `mlflow run` started. Raises if the store cannot be reached."""
    if not enabled:
        yield Run()
        return
    store = Store()
    tags = {"flce.kind": kind, "mlflow.runName": name, PROCESS_TAG: this_process()}
    with store.required("start a run"):
        if launched := os.environ.get("MLFLOW_RUN_ID"):
            found = store.client.get_run(launched)
            chosen = store.client.get_experiment(found.info.experiment_id).name
            if chosen != experiment and (experiment or chosen == "Default"):
                log.warning(
                    "mlflow run has put this run in the experiment %s. To choose, add --experiment-name %s.",
                    chosen,
                    experiment or "flce",
                )
        else:
            experiment_id = store.experiment(experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "flce")
            found = store.client.create_run(experiment_id, tags=tags)
    run = Run(store, found.info.experiment_id, found.info.run_id)
    if launched:
        run.tags(tags)
    end_orphans(store, run.experiment_id)
    with run._ending(), heartbeat(store, found.info.run_id):
        yield run


def _keyed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn any names into distinct keys that MLflow takes: one bad key would lose a whole batch."""
    keyed: dict[str, Any] = {}
    taken: set[str] = set()
    for name, value in values.items():
        slug = re.sub(r"[^\w\- ]+", "_", unicodedata.normalize("NFC", name))[:100].strip() or "_"
        key, copy = slug, 1
        while key.casefold() in taken:
            copy += 1
            key = f"{slug}-{copy}"
        taken.add(key.casefold())
        keyed[key] = value
    return keyed


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False))[:6_000]
