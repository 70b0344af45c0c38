"""What each client would have earned with half of its rows, while the others keep all of theirs."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from flce.core.progress import quietly
from flce.core.shares import pot_shares
from flce.core.valuation import Valuation


def value_half_rows(
    valuation: Valuation, halves: Mapping[str, object], value: Callable[[object], Valuation]
) -> Valuation:
    """Value the subject in which each client is halved. The cache has the coalitions without that client."""
    found = {}
    for number, (client, subject) in enumerate(halves.items(), 1):
        logging.getLogger("flce").info("Half of the rows of client %d of %d.", number, len(halves))
        with quietly():
            halved = value(subject)
        own, has_gain = halved.contributions, halved.grand_utility > halved.empty_utility
        shares = dict(zip(own, pot_shares(np.array([*own.values()]), has_gain).tolist(), strict=True))
        found[client] = {"contribution": own[client], "share": shares[client]}
    return replace(valuation, half_rows=found)
