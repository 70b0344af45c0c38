"""What each client would have earned with half of its rows, while the others keep all of theirs."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from flce.core.progress import quietly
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
        own, total = halved.contributions[client], sum(max(each, 0) for each in halved.contributions.values())
        is_paid = own > 0 and halved.grand_utility > halved.empty_utility
        found[client] = {"contribution": own, "share": own / total if is_paid else 0.0}
    return replace(valuation, half_rows=found)
