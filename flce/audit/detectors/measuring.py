"""Taking the measures of several detectors at the cost of one reading of the rounds, or from the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from flce.audit.detectors.detector import Detector, UpdateDetector, count_parameters
from flce.core.paths import cache_dir
from flce.evaluators.cache import Cache
from flce.sources.source import Source


class Measurement:
    """One detector's error costs no other detector its measures."""

    def __init__(self, source: Source, detectors: Sequence[Detector[Any]]) -> None:
        self.found: dict[Detector[Any], Any] = {}
        self.errors: dict[Detector[Any], Exception] = {}
        self._source, self.detectors = source, detectors
        self._readers = [each for each in detectors if isinstance(each, UpdateDetector)]
        self._has_read = False

    def take(self) -> None:
        """Fill `found` and `errors`. Live sites answer all detectors' questions in the same exchanges."""
        tasks = [
            partial(self._take, each, each.measure) for each in self.detectors if each not in self._readers
        ]
        with self._noting_error(*self.detectors):  # A live site may drop out.
            self._source.scheduler.alongside([self._take_from_rounds, *tasks])

    def _take_from_rounds(self) -> None:
        for reader in self._readers:
            self._take(reader, partial(self._read_and_measure, reader))

    def _take(self, detector: Detector[Any], measure: Callable[[], Any]) -> None:
        source, cached_as = self._source, detector.cached_as
        with self._noting_error(detector):
            if cached_as and source.settings.cache and (digest := source.training_digest()):
                fields = [*signature(cached_as).parameters]
                key = ("detector", detector.name, detector.version, fields, digest)
                arrays = Cache(cache_dir()).get_or_compute(key, lambda: np.array(measure()))
                self.found[detector] = cached_as(*arrays)
            else:
                self.found[detector] = measure()

    def _read_and_measure(self, reader: UpdateDetector[Any]) -> Any:
        """The first reader that misses the cache has the rounds read, for itself and for all after it."""
        with reader.history.limit_threads():
            if not self._has_read:
                self._has_read, waiting = True, self._readers[self._readers.index(reader) :]
                with self._noting_error(*waiting):
                    self._read_rounds(waiting)
            if reader in self.errors:
                raise self.errors[reader]
            return reader.measure()

    def _read_rounds(self, readers: Sequence[UpdateDetector[Any]]) -> None:
        history = self._source.history()
        n_parameters = count_parameters(history)
        for reader in readers:
            with self._noting_error(reader):
                reader.start(n_parameters)
        for round_ in history:
            updates = history.trainable(round_.updates)
            for reader in readers:
                if reader not in self.errors:
                    with self._noting_error(reader):
                        reader.read(round_, updates)

    @contextmanager
    def _noting_error(self, *detectors: Detector[Any]) -> Iterator[None]:
        """Put an error in this block down to those of some detectors that have no result yet."""
        try:
            yield
        except Exception as error:  # Users' own models and metrics can raise anything.
            for detector in detectors:
                if detector not in self.found:
                    self.errors.setdefault(detector, error)
