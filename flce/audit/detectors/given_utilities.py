"""Free riders and harmful clients in a table of utilities, judged by what they add to its coalitions.

A pair is a coalition with the client and the same one without it.
"""

from collections.abc import Iterator

import numpy as np

from flce.audit.detectors.detector import FREE_RIDER, HARMFUL, Detector, Flag, suspect
from flce.core.valuation import Valuation

LEAST_PAIRS = 4
"""A client with fewer pairs is not examined."""
MOST_PAIRS = 4096
"""A client with more is examined on a sample of them."""
HARMFUL_SHARE = 0.9
"""Flag if the client lowers the utility in this share of its pairs."""


class GivenUtilities(Detector[list[np.ndarray]]):
    """It reads a valuation's record and no source, and so is not in the catalogue."""

    name = "the given utilities"
    raises = (FREE_RIDER, HARMFUL)

    def __init__(self, valuation: Valuation) -> None:
        self.clients, self._record = tuple(valuation.contributions), valuation.record

    def measure(self) -> list[np.ndarray]:
        """Return each client's v(S + i) − v(S) over the pairs in the record, or an even sample of them."""
        coalitions, utilities = self._record.coalitions, self._record.columns["utility"]
        # A coalition's key sums its members' random 64-bit numbers, so removing one is a subtraction.
        numbers = np.frombuffer(np.random.default_rng(0).bytes(8 * coalitions.shape[1]), np.uint64)
        keys = np.einsum("ci,i->c", coalitions, numbers)  # Unlike @, this makes no wide copy.
        known, first = np.unique(keys, return_index=True)
        gains = []
        for column, number in zip(coalitions.T, numbers, strict=True):
            rows = first[column[first]]
            rows = rows[:: len(rows) // MOST_PAIRS + 1]
            without = np.searchsorted(known, keys[rows] - number).clip(max=len(known) - 1)
            found = known[without] == keys[rows] - number
            gains.append(utilities[rows[found]] - utilities[first[without[found]]])
        return gains

    def judge(self, found: list[np.ndarray]) -> Iterator[Flag]:
        for client, gains in zip(self.clients, found, strict=True):
            pairs, lower = len(gains), int((gains < 0).sum())
            if pairs >= LEAST_PAIRS and not gains.any():
                text = f"It changes the utility of none of the {pairs:,} coalitions that it was added to."
                yield suspect(client, FREE_RIDER, text, coalitions=pairs)
            elif pairs >= LEAST_PAIRS and lower >= HARMFUL_SHARE * pairs:
                text = f"It lowers the utility of {lower:,} of the {pairs:,} coalitions that it was added to."
                yield suspect(client, HARMFUL, text, lowered=lower, coalitions=pairs)

    def note(self, found: list[np.ndarray]) -> Iterator[str]:
        yield (
            f"Only utilities were given. {len(self.examined(found)):,} of {len(self.clients):,} clients "
            f"joined at least {LEAST_PAIRS} known coalitions, and were examined for adding nothing or nearly "
            "always doing harm."
        )

    def examined(self, found: list[np.ndarray]) -> list[str]:
        return self.where(np.array([len(gains) >= LEAST_PAIRS for gains in found]))
