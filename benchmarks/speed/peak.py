"""This CPU's peak arithmetic rate: float32 multiply-adds on registers, with nothing else to do."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from benchmarks.speed.cases import clock
from flce.engines.compiled.vectors import STRIP, TILE, address, fma, load_strip, load_tile, store

_REPEATS = 20_000_000


@numba.njit(nogil=True)
def _narrow(floats: np.ndarray, factor: np.float32) -> int:
    """Keep 12 AVX2 registers of independent sums going, and return how many floats that is."""
    start = address(floats)
    a, b, c = load_tile(start), load_strip(start + TILE), load_strip(start + (TILE + STRIP))
    for _ in range(_REPEATS):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
    store(start, a)
    store(start + TILE, b)
    store(start + (TILE + STRIP), c)
    return TILE + 2 * STRIP


@numba.njit(nogil=True)
def _wide(floats: np.ndarray, factor: np.float32) -> int:
    """The same for 12 AVX-512 registers, which a CPU without them would have to spill."""
    start = address(floats)
    a, b, c = load_tile(start), load_tile(start + TILE), load_tile(start + 2 * TILE)
    for _ in range(_REPEATS):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
    store(start, a)
    store(start + TILE, b)
    store(start + 2 * TILE, c)
    return 3 * TILE


def peak_rate(threads: int) -> float:
    """Return the floating-point operations per second of the fastest of several tries."""
    floats = np.ones((threads, 3 * TILE), np.float32)

    def rate(pool: ThreadPoolExecutor, kernel: Callable[..., int]) -> float:
        started = clock()
        width = sum(pool.map(kernel, floats, [np.float32(0.5)] * threads))
        return 2 * _REPEATS * width / (clock() - started)

    with ThreadPoolExecutor(threads) as pool:
        return max(rate(pool, kernel) for kernel in [_narrow, _wide] * 10)
