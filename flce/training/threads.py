"""How many cores there are, and how many threads torch uses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    """Run torch on so many threads, if given, and leave the caller's setting as it was."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count or previous)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


def usable_cores() -> int:
    physical = _physical_cores()
    return min(physical, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else physical


@cache
def _physical_cores() -> int:
    import psutil

    return psutil.cpu_count(logical=False) or os.cpu_count() or 1
