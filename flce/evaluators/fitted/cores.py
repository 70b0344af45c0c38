"""Fitting coalitions on this machine: in this process if the job is short, and else in a process per core.

Threads would not do, since most fits hold Python's lock.
"""

import logging
import math
import pickle
import signal
import warnings
from collections import defaultdict
from collections.abc import Generator, Iterator

import numpy as np
import psutil
from joblib import Parallel, delayed, parallel_config
from joblib.externals.loky.process_executor import BrokenProcessPool, TerminatedWorkerError

from flce.core.errors import InputError
from flce.core.user_code import summarise
from flce.evaluators.fitted.fitter import CoalitionData, Fitted, Fitter, fit_coalitions

BATCH_SECONDS = 0.25
"""A process takes about this much work at a time, beside which passing it over costs little."""
MOST_BATCH_BYTES = 2**25
IDLE_SECONDS = 60
"""A worker with nothing to do ends after this long. That also ends those of a process that was killed."""
WORKER_BYTES = 2**29
"""The memory to allow for a worker's libraries and model, besides the data."""
log = logging.getLogger("flce")

Done = tuple[np.ndarray, Fitted]
"""Some coalitions' positions among those asked for, and their outputs."""

_seconds_spent: defaultdict[str, float] = defaultdict(float)
"""By the data's digest. Many short jobs on the same data, such as repeats, add up to a long one."""


def fit_on_cores(parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray, cores: int) -> Iterator[Done]:
    """Fit every coalition, and yield batches as they are done. The results do not depend on `cores`.

    Fits are timed in this process. Workers take over if each would work for longer than it takes to start.
    """
    # A worker holds the data, a coalition's copy of it, and the model's own in double precision.
    room = psutil.virtual_memory().available // (WORKER_BYTES + 16 * int(parts.sizes.sum()))
    most_workers, batch = min(cores, room), 1
    # The smallest comes first, as a cheap trial. Then come the largest, so that all workers finish together.
    left = np.roll(np.argsort(-(coalitions @ parts.sizes), kind="stable"), 1)
    while len(left):
        rows, left = left[:batch], left[batch:]
        fitted = fit_coalitions(parts, fitter, coalitions[rows])
        yield rows, fitted
        full_batch = _batch_size(fitted)
        batch = min(full_batch, len(coalitions) - len(left))
        # The very first fit also loads libraries, which takes no longer than a worker's start.
        seconds = fitted.seconds - (0 if parts.digest in _seconds_spent else fitter.start_seconds)
        _seconds_spent[parts.digest] += fitted.seconds
        ahead = seconds / len(rows) * len(left)
        starts_worth = int((_seconds_spent[parts.digest] + ahead) / fitter.start_seconds)
        n_workers = min(most_workers, len(left), starts_worth)
        if n_workers > 1 and ahead > BATCH_SECONDS:
            n_batches = min(len(left), max(4 * n_workers, math.ceil(len(left) / full_batch)))
            batches = np.array_split(left, n_batches)
            left = yield from _fit_in_workers(parts, fitter, coalitions, batches, n_workers)
            most_workers = 1


def _batch_size(fitted: Fitted) -> int:
    """Return how many more fits like these make a batch."""
    scale = min(BATCH_SECONDS / max(fitted.seconds, 1e-6), MOST_BATCH_BYTES / fitted.outputs.nbytes)
    return max(1, int(scale * len(fitted.outputs)))


def _fit_in_workers(
    parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray, batches: list[np.ndarray], n_workers: int
) -> Generator[Done, None, np.ndarray]:
    """Yield batches as they are done. Return the positions that are left if the model cannot be sent."""
    left = np.concatenate(batches)
    # joblib keeps its workers while these arguments stay the same, so other data get fresh ones.
    with parallel_config(
        "loky", inner_max_num_threads=1, initializer=_start_worker, initargs=(parts.digest,)
    ):
        workers = Parallel(
            n_workers, return_as="generator_unordered", batch_size=1, idle_worker_timeout=IDLE_SECONDS
        )
    results = workers(delayed(_fit)(rows, parts, fitter, coalitions[rows]) for rows in batches)
    try:
        for rows, fitted in results:
            left = left[~np.isin(left, rows)]
            _seconds_spent[parts.digest] += fitted.seconds
            yield rows, fitted
    except TerminatedWorkerError:
        raise InputError(
            "A process died while it fitted a coalition, most likely for lack of memory. Lower --threads and "
            "run again: finished coalitions are kept."
        ) from None
    except (pickle.PicklingError, BrokenProcessPool) as error:
        cause = summarise(error)  # A user's model may hold anything, such as a lock.
        log.warning("The model cannot be sent to other processes (%s), so one core fits it.", cause)
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib warns of the work that an error cuts short.
            results.close()
    return left


def _start_worker(data_digest: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which ends this one.
    log.disabled = True  # The main process gives the same notes.


def _fit(rows: np.ndarray, parts: CoalitionData, fitter: Fitter, coalitions: np.ndarray) -> Done:
    return rows, fit_coalitions(parts, fitter, coalitions)
