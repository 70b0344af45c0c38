"""The default utility where one class is rare, and accuracy would not notice whether a model finds it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

RARE = 0.05
"""A class is rare below this share of the rows, unless that is over half of an even share."""


def default_for_rare_class(classes: Sequence[str], counts: np.ndarray) -> tuple[dict[str, Any], str] | None:
    """Return the settings of a utility that suits these counts by class, and why, if accuracy does not."""
    held = np.flatnonzero(counts)
    rarest = int(held[counts[held].argmin()])
    share = counts[rarest] / counts.sum()
    if share >= min(RARE, 0.5 / len(held)):
        return None
    options = {"of": "negative"} if len(classes) == 2 and rarest == 0 else {}
    name = "average-precision" if len(classes) == 2 else "balanced-accuracy"
    reason = (
        f"The utility is {name}, because only {100 * share:.2g}% of the rows are of class "
        f"{classes[rarest]!r}, which accuracy would hardly notice. Choose another with --utility."
    )
    return {"utility": name, "utility_options": options}, reason
