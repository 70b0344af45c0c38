"""One thread for the surrogate's linear algebra.

NumPy and SciPy each bring a pool of BLAS threads, whose idle members spin on the cores that the other
needs. One thread is faster than that, and makes the rounding independent of the number of cores.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Decorate only a function that evaluates no coalition: a user's game keeps its threads."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
