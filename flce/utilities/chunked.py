"""Evaluating any number of coalitions in bounded memory."""

from collections.abc import Callable

import numpy as np

UtilityFunction = Callable[[np.ndarray], np.ndarray]


def in_chunks(utilities: UtilityFunction, width: int, limit: int = 2**22) -> UtilityFunction:
    """Wrap a function that needs `width` numbers per coalition, so that it holds about `limit` at once."""
    size = max(1, limit // max(1, width))

    def chunked(coalitions: np.ndarray) -> np.ndarray:
        result = np.empty(len(coalitions))
        for start in range(0, len(coalitions), size):
            result[start : start + size] = utilities(coalitions[start : start + size])
        return result

    return chunked
