"""Fitting coalitions on several cores: in this process, and in helper processes that join it.

Threads would not do, since most fits hold Python's lock. This process starts on the work at once, so a
short job never waits for a helper, and a long one loses only the second that a helper takes to start.
"""

import logging
import math
import signal
import threading
import time
from collections import deque
from collections.abc import Iterator
from queue import SimpleQueue

import cloudpickle
import numpy as np
import psutil
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from flce.core.errors import InputError
from flce.core.user_code import summarise
from flce.evaluators.fitted.fitter import CoalitionData, Fitted, Fitter, fit_coalitions

STAGGER_SECONDS = 0.1
"""Helpers start this far apart, so that a brief job does not start dozens."""
BATCH_SECONDS = 0.25
"""A process takes about this much work at a time, beside which passing it over costs little."""
MOST_BATCH_BYTES = 2**25
IDLE_SECONDS = 60
"""A helper with nothing to do ends after this long. That also ends those of a process that was killed."""
HELPER_BYTES = 2**29
"""The memory to allow for a helper's libraries and model, besides the data."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
log = logging.getLogger("flce")

Done = tuple[np.ndarray, Fitted]
"""Some coalitions' positions among those asked for, and their outputs."""


class _Backlog:
    """The coalitions that no process has taken yet, largest first, so that all finish together."""

    def __init__(self, parts: CoalitionData, coalitions: np.ndarray, n_processes: int) -> None:
        self.coalitions, self._n_processes = coalitions, n_processes
        self.done: SimpleQueue[Done | BaseException] = SimpleQueue()
        self.closed = threading.Event()
        self._left = deque(np.argsort(-(coalitions @ parts.sizes), kind="stable").tolist())
        self._lock, self._batch = threading.Lock(), 1.0

    def take(self) -> np.ndarray:
        """Return the positions of the next few coalitions, or none if all are taken."""
        with self._lock:
            left = 0 if self.closed.is_set() else len(self._left)
            count = min(max(1, int(self._batch)), math.ceil(left / (2 * self._n_processes)))
            return np.array([self._left.popleft() for _ in range(count)], dtype=int)

    def finish(self, rows: np.ndarray, fitted: Fitted) -> None:
        room = min(BATCH_SECONDS / max(fitted.seconds, 1e-6), MOST_BATCH_BYTES / fitted.outputs.nbytes)
        self._batch = len(rows) * min(room, 4)
        self.done.put((rows, fitted))


class _Helper:
    """A process that holds the data, and the thread here that passes it work."""

    def __init__(self, parts: CoalitionData) -> None:
        self._process = ProcessPoolExecutor(
            1, timeout=IDLE_SECONDS, initializer=_hold, initargs=(parts,), env=ONE_THREAD
        )
        self.is_started = False
        self._starting = threading.Lock()

    def serve(self, backlog: _Backlog, fitter: bytes, delay: float) -> None:
        if not self.is_started and backlog.closed.wait(delay):
            return
        try:
            with self._starting:
                if backlog.closed.is_set():
                    return
                self.is_started, loading = True, self._process.submit(_load, fitter)
            loading.result()  # It takes no work until its imports are done.
        except Exception as error:
            if not backlog.closed.is_set():
                log.warning("A helper process could not start (%s). Going on without it.", summarise(error))
            return
        try:
            while len(rows := backlog.take()):
                backlog.finish(rows, self._process.submit(_fit, fitter, backlog.coalitions[rows]).result())
        except BrokenProcessPool:
            backlog.done.put(
                InputError(
                    "A process died while it fitted a coalition, most likely for lack of memory. Lower "
                    "--threads and run again: finished coalitions are kept."
                )
            )
        except BaseException as error:
            backlog.done.put(error)

    def finish_starting(self) -> None:
        """Wait if the process is half made. If Python ended now, that process would print a traceback."""
        with self._starting:
            pass

    def stop(self) -> None:
        self._process.shutdown(wait=False, kill_workers=True)


class _Crew:
    """The helpers of the data that was fitted last. Repeats and batches of one valuation share them."""

    def __init__(self) -> None:
        self._key: object = None
        self._helpers: list[_Helper] = []
        self.seconds = 0.0
        """The time that has gone on fitting this data."""

    def helpers(self, parts: CoalitionData, count: int) -> list[_Helper]:
        if self._key != (parts.digest, parts.names):
            self.dismiss()
            self._key = (parts.digest, parts.names)
        # A helper holds the data, a coalition's copy of it, and the model's own in double precision.
        room = psutil.virtual_memory().available // (HELPER_BYTES + 16 * int(parts.sizes.sum()))
        self._helpers += [_Helper(parts) for _ in range(min(count - len(self._helpers), room))]
        return self._helpers[:count]

    def dismiss(self) -> None:
        for helper in self._helpers:
            helper.stop()
        self._key, self._helpers, self.seconds = None, [], 0.0


_crew = _Crew()


def fit_on_cores(parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray, cores: int) -> Iterator[Done]:
    """Fit every coalition, and yield batches as they are done. The results do not depend on `cores`."""
    packed = _packed(fitter) if min(cores, len(coalitions)) > 1 else None
    helpers = _crew.helpers(parts, min(cores, len(coalitions)) - 1) if packed else []
    backlog = _Backlog(parts, coalitions, 1 + len(helpers))
    left, started = len(coalitions), time.perf_counter()
    for place, helper in enumerate(helpers):
        delay = fitter.patience_seconds + place * STAGGER_SECONDS - _crew.seconds
        threading.Thread(target=helper.serve, args=(backlog, packed, delay), daemon=True).start()
    try:
        while left:
            if backlog.done.empty() and len(rows := backlog.take()):
                backlog.finish(rows, fit_coalitions(parts, fitter, coalitions[rows]))
            if isinstance(done := backlog.done.get(), BaseException):
                raise done
            left -= len(done[0])
            yield done
    finally:
        backlog.closed.set()
        for helper in helpers:
            helper.finish_starting()
        _crew.seconds += time.perf_counter() - started
        if left and helpers:
            _crew.dismiss()


def dismiss_helpers() -> None:
    """End the helper processes now. Otherwise they wait a minute for more work on the same data."""
    _crew.dismiss()


def _packed(fitter: Fitter) -> bytes | None:
    try:
        return bytes(cloudpickle.dumps(fitter))
    except Exception as error:  # A user's model may hold anything, such as a lock.
        log.warning(
            "The model cannot be sent to other processes (%s), so one core fits it.", summarise(error)
        )
        return None


# What follows runs in a helper.

_parts: CoalitionData
_fitters: dict[bytes, Fitter] = {}


def _hold(parts: CoalitionData) -> None:
    global _parts
    _parts = parts
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which ends this one.
    log.disabled = True  # The main process gives the same notes.


def _load(packed: bytes) -> None:
    if packed not in _fitters:
        _fitters.clear()
        _fitters[packed] = cloudpickle.loads(packed)


def _fit(packed: bytes, coalitions: np.ndarray) -> Fitted:
    _load(packed)
    return fit_coalitions(_parts, _fitters[packed], coalitions)
