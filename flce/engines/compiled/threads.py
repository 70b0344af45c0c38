"""Threads for kernels that release the GIL."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

T = TypeVar("T")


def share_out(function: Callable[[T], None], tasks: Sequence[T], threads: int) -> None:
    """Call `function(task)` for every task. Each thread takes the next task when it is free.

    The caller is one of them. After an error or Ctrl-C, the tasks in hand are finished and no others begun.
    """
    queue = deque(tasks)

    def work() -> None:
        # Adam's moments decay into denormal numbers, on which many CPUs are a hundred times slower.
        flushed_before = sys.float_info.min / 2 == 0
        torch.set_flush_denormal(True)
        try:
            while True:
                try:
                    task = queue.popleft()
                except IndexError:
                    return
                function(task)
        finally:
            queue.clear()
            torch.set_flush_denormal(flushed_before)

    helpers = [_pool(os.getpid(), threads).submit(work) for _ in range(1, min(threads, len(tasks)))]
    try:
        work()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        errors = [error for helper in started if (error := helper.exception())]
    if errors:
        raise errors[0]


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keep a pool for each process, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads - 1, thread_name_prefix="flce")
