"""The driver's connection to a Dask scheduler, and the data that it keeps on the workers."""

import atexit
import itertools
import logging
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import distributed
import numpy as np
from distributed.utils import LoopRunner

from flce.core.errors import ClusterError, InputError
from flce.data.federation import Federation
from flce.evaluators.fitted.fitter import CoalitionData

CONNECT_SECONDS = 10
log = logging.getLogger("flce")


class SharedData(distributed.WorkerPlugin):
    """The scheduler hands a plugin to each worker once, and to any that joins later.

    Scattered data would be lost with its worker, since Dask drops spare copies.
    """

    def __init__(self, name: str, federation: Federation | CoalitionData) -> None:
        self.name = name
        self.federation = federation


def shared_data(name: str) -> Any:
    """On a worker, return the data that `Cluster.share` put there."""
    worker: Any = distributed.get_worker()
    return worker.plugins[name].federation


@cache
def _lasting_loop() -> LoopRunner:
    """A client's own loop stops when it closes. A thread that was just asking would then wait forever."""
    (runner := LoopRunner()).start()
    return runner


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            self.client = distributed.Client(
                address, _lasting_loop().loop, CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"Cannot reach a Dask scheduler at {address}: {error}. "
                "Start one with `dask scheduler`, or leave out --scheduler."
            ) from None
        try:
            _check_installed(f"scheduler at {address}", self.client.run_on_scheduler(_version_finder()))
        except ClusterError:
            self.client.close()
            raise
        self._checked_workers: set[str] = set()
        self._lock = threading.Lock()
        self._shared: weakref.WeakValueDictionary[tuple[Any, ...], SharedData] = weakref.WeakValueDictionary()
        self._latest: SharedData | None = None
        self._registered: dict[str, weakref.ref[SharedData]] = {}
        self._turns = itertools.count()
        atexit.register(self.close)
        for name in self.client.run_on_scheduler(_abandoned_data()):
            with suppress(ValueError):
                self.client.unregister_worker_plugin(name)

    def workers(self) -> dict[str, int]:
        """Return each worker's address, and its place among the workers of its host."""
        while not (found := self.client.scheduler_info(n_workers=-1)["workers"]):
            log.info("Waiting for a worker to join the cluster.")
            self.client.wait_for_workers(1)
        self._check_workers(sorted(found.keys() - self._checked_workers))
        on_host: Counter[str] = Counter()
        places = {}
        for address in sorted(found):
            places[address] = on_host[found[address]["host"]]
            on_host[found[address]["host"]] += 1
        return places

    def _check_workers(self, addresses: list[str]) -> None:
        if addresses:
            # A worker that has died meanwhile gives no answer, and gets no tasks either.
            versions = self.client.run(_version_finder(), workers=addresses, on_error="ignore")
            for address, version in versions.items():
                _check_installed(f"worker at {address}", version)
                self._checked_workers.add(address)

    def next_worker(self) -> str:
        addresses = list(self.workers())
        return addresses[next(self._turns) % len(addresses)]

    def share(self, federation: Federation | CoalitionData) -> SharedData:
        """Put a federation on every worker. It stays there at least as long as the result is held."""
        self.workers()  # One without flce could not read the data, so it is refused first.
        with self._lock:
            key = (federation.digest, federation.names)
            if (data := self._shared.get(key)) is None:
                data = self._shared[key] = SharedData(f"flce {self.client.id} {uuid.uuid4().hex}", federation)
                self.client.register_plugin(data)
                self._registered[data.name] = weakref.ref(data)
            self._latest = data
            for name in [name for name, held in self._registered.items() if held() is None]:
                self.client.unregister_worker_plugin(name)
                del self._registered[name]
            return data

    def deal(
        self, task: Callable[..., Any], *arguments: Any, coalitions: np.ndarray, sizes: np.ndarray, count: int
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Run `task(*arguments, part)` on `count` parts of the coalitions, whose members have `sizes`.

        Yield each part's positions and its result when it is done. Dask repeats a dead worker's tasks.
        """
        # Dealing the coalitions in order of size gives every task the same amount of work.
        by_size = np.argsort(coalitions @ sizes, kind="stable")
        parts = [by_size[first::count] for first in range(count)]
        tasks = {self.client.submit(task, *arguments, coalitions[rows], pure=False): rows for rows in parts}
        try:
            with explained():
                for done in distributed.as_completed(list(tasks), loop=self.client.loop):
                    yield tasks.pop(done), done.result()
        finally:
            tasks.clear()  # Dask cancels the tasks whose futures nobody holds.

    @property
    def is_open(self) -> bool:
        return bool(self.client.status == "running")

    def close(self) -> None:
        """Cancel all tasks, and free the workers' memory."""
        with suppress(OSError):
            while self._registered and self.is_open:
                self.client.unregister_worker_plugin(self._registered.popitem()[0])
        self.client.close()


_clusters: dict[str, Cluster] = {}
_connecting = threading.Lock()


def connect(address: str) -> Cluster:
    """Return this process's one connection to a scheduler."""
    with _connecting:
        if address not in _clusters or not _clusters[address].is_open:
            _clusters[address] = Cluster(address)
        return _clusters[address]


@contextmanager
def explained() -> Iterator[None]:
    """Turn the loss of the workers or of the scheduler into an error with a remedy."""
    try:
        yield
    except distributed.KilledWorker:
        raise InputError(
            "A task killed every worker that tried it, most likely for lack of memory. "
            "Raise the workers' --memory-limit and run again: finished chunks are kept."
        ) from None
    except (CancelledError, distributed.comm.CommClosedError):
        raise ClusterError(
            "The Dask scheduler went away. Run again once it is back: finished chunks are kept."
        ) from None


def _check_installed(node: str, version: str | None) -> None:
    own = _version_finder()()
    if version is None or (version and own and version != own):
        found = "does not have flce" if version is None else f"has flce {version}"
        raise ClusterError(
            f"The Dask {node} {found}. Install the same flce as here ({own or 'a source folder'}) for the "
            "scheduler and every worker, and restart them."
        )


def _version_finder() -> Callable[[], str | None]:
    # A local function is sent as code, so it also runs where flce is missing.
    def find_version() -> str | None:
        """Return None without flce, and "" for a source folder that was never installed."""
        from importlib import metadata, util

        if (spec := util.find_spec("flce")) is None or spec.origin is None:
            return None
        try:
            return metadata.version("flce")
        except metadata.PackageNotFoundError:
            return ""

    return find_version


def _abandoned_data() -> Any:
    # A local function spares the scheduler the import of flce while a driver only connects.
    def of_killed_drivers(dask_scheduler: Any) -> list[str]:
        names = [name for name in dask_scheduler.worker_plugins if name.startswith("flce ")]
        return [name for name in names if name.split()[1] not in dask_scheduler.clients]

    return of_killed_drivers
