"""This CPU's peak arithmetic rate: float32 multiply-adds on registers, with nothing else to do."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from benchmarks.speed.cases import clock
from flce.engines.compiled.vectors import STRIP, TILE, address, fma, load_strip, load_tile, store

_REPEATS = 20_000_000


@numba.njit(nogil=True)
def _multiply_add(floats: np.ndarray, factor: np.float32) -> None:
    """Keep 12 AVX2 or 6 AVX-512 registers of independent sums going."""
    start = address(floats)
    a, b, c = load_tile(start), load_strip(start + TILE), load_strip(start + (TILE + STRIP))
    for _ in range(_REPEATS):
        a, b, c = fma(a, factor, factor), fma(b, factor, factor), fma(c, factor, factor)
    store(start, a)
    store(start + TILE, b)
    store(start + (TILE + STRIP), c)


def peak_rate(threads: int) -> float:
    """Return the floating-point operations per second of the fastest of several tries."""
    floats = np.ones((threads, TILE + 2 * STRIP), np.float32)
    tries = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(12):
            started = clock()
            list(pool.map(_multiply_add, floats, [np.float32(0.5)] * threads))
            tries.append(clock() - started)
    return 2 * _REPEATS * floats.size / min(tries)
