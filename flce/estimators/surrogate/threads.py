"""One thread for the surrogate's linear algebra.

NumPy and SciPy each bring a pool of BLAS threads, whose idle members spin on the cores that the other
needs. One thread is faster than that, and makes the rounding independent of the number of cores.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
T = TypeVar("T")

_controller = cache(ThreadpoolController)


def on_one_thread(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function that evaluates no coalition: a user's game keeps its threads."""

    @wraps(function)
    def limited(*args: P.args, **kwargs: P.kwargs) -> T:
        with _controller().limit(limits=1, user_api="blas"):
            return function(*args, **kwargs)

    return limited
