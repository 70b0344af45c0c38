"""Running out of memory, on the host or on a GPU, and going on with half as much at a time."""

import gc
import logging
import math
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

from flce.core.errors import InputError

Result = TypeVar("Result")

_SIGNS = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "DefaultCPUAllocator")
"""The driver, cuBLAS, cuDNN and torch's allocator for the CPU raise a plain RuntimeError with these words."""

log = logging.getLogger("flce")


class NoRoomError(InputError, MemoryError):
    """A single item does not fit. A caller that holds many others may still make room for it."""


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)


class Halving:
    """Does work in even parts. If one runs out of memory, it and all later ones are half as large."""

    def __init__(self, doing: str, remedy: str = "Lower --batch-size or use a smaller model.") -> None:
        """`doing` is a phrase such as "training models"."""
        self._doing, self._remedy, self._most = doing, remedy, sys.maxsize

    def parts(self, count: int, work: Callable[[slice], Result], most: int = sys.maxsize) -> Iterator[Result]:
        """Yield the results of `work` for consecutive parts of `count` items, at most `most` in each."""
        done = 0
        while left := count - done:
            size = math.ceil(left / math.ceil(left / min(most, self._most)))
            try:
                result = work(slice(done, done + size))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            else:
                done += size
                yield result
                del result
                continue
            gc.collect()  # A failed Trainer and its module refer to each other, and hold their tensors.
            if size == 1:
                self._most = sys.maxsize  # So the parts' size was not the cause.
                raise NoRoomError(f"Memory ran out while {self._doing}, even one at a time. {self._remedy}")
            self._most = size // 2
            log.info("Out of memory: now %s %d at a time.", self._doing, self._most)
