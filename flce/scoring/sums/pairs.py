"""Each row's share of the pairs of rows that a model puts in the wrong order, which the AUC counts."""

import numpy as np


def misordered_pairs(scores: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Count, for each of (models, rows), the other class's rows on its wrong side. A tie counts half."""
    n_rows = len(positive)
    ordered, rows = _sort(scores)
    is_positive = positive.view(np.int8)[rows]
    positives_up_to = is_positive.cumsum(axis=1, dtype=np.int32)
    negatives_above = positives_up_to + (np.arange(n_rows, dtype=np.int32)[::-1] - int(positive.sum()))
    wrong = (positives_up_to + is_positive * (negatives_above - positives_up_to)).astype(np.float32).ravel()

    tied, first, last = _ties(ordered)
    own, up_to, above = is_positive.ravel(), positives_up_to.ravel(), negatives_above.ravel()
    as_if_first = np.where(own[tied], above[first] + 1 - own[first], up_to[first] - own[first])
    wrong[tied] = (as_if_first + np.where(own[tied], above[last], up_to[last])) / 2

    result = np.empty(scores.size, np.float32)
    result[(rows + np.arange(len(scores))[:, None] * n_rows).ravel()] = wrong
    return result.reshape(scores.shape)


def _sort(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return integers that order like the scores, sorted, and the row that each came from.

    One sort of numbers that hold the score above the row is several times faster than `argsort`.
    """
    bits = (scores.astype(np.float32) + np.float32(0)).view(np.int32)  # Adding 0 turns -0.0 into 0.0.
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64, order="C") << 32
    keys |= np.arange(scores.shape[1])
    keys.sort(axis=1)
    return keys >> 32, keys & 0xFFFFFFFF


def _ties(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the flat places of the scores that tie, and for each the first and last place of its tie."""
    ties_next = np.zeros(ordered.shape, dtype=bool)
    ties_next[:, :-1] = ordered[:, 1:] == ordered[:, :-1]
    tied = np.flatnonzero(ties_next | np.roll(ties_next, 1))
    lasts = np.flatnonzero(~ties_next.ravel()[tied])
    lengths = np.diff(lasts, prepend=-1)
    return tied, tied[lasts - lengths + 1].repeat(lengths), tied[lasts].repeat(lengths)
