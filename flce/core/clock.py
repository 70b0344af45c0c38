"""A clock for valuations. It stands still while code is compiled or loaded, which happens only once."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class _Clock:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loading, self._stopped_at, self._lost = 0, 0.0, 0.0

    def now(self) -> float:
        """Return a time in seconds."""
        with self._lock:
            return (self._stopped_at if self._loading else time.perf_counter()) - self._lost

    @contextmanager
    def stopped(self) -> Iterator[None]:
        with self._lock:
            self._stopped_at = self._stopped_at if self._loading else time.perf_counter()
            self._loading += 1
        try:
            yield
        finally:
            with self._lock:
                self._loading -= 1
                self._lost += 0 if self._loading else time.perf_counter() - self._stopped_at


clock = _Clock()
