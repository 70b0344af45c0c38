"""Sums over sets of rows. Those of any set can be added to others or taken away from them.

`Sums` holds arrays whose first two axes are (models or 1, sets of rows). Set 0 holds all rows.

| Name | Further axes | Sums |
|---|---|---|
| rows | | 1 |
| actual, named, hits | classes | The rows of each class, those that a model names so, and both |
| misordered | outputs | The rows of the other side that an output puts on the wrong side of a row |
| histograms | 2, bins | A binary model's outputs in ascending bins: the negative rows', then the positive's |
| target, target_squared | | A regression's targets, in their own unit |
| loss, squared, absolute | | What a `RowMetric` gives each row. It may add a name of its own |
"""

from collections.abc import Sequence

import numpy as np

Sums = dict[str, np.ndarray]


def of_sets(sums: Sums, sets: slice) -> Sums:
    return {name: values[:, sets] for name, values in sums.items()}


def add_up(holders: Sequence[Sums]) -> Sums:
    """Return the sums over all rows of several holders together, as a single set."""
    return {name: np.sum([own[name][:, :1] for own in holders], axis=0, dtype=float) for name in holders[0]}


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, with 0 where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.inf)


def mean_over_classes(values: np.ndarray, total: Sums) -> np.ndarray:
    """Average over the classes that the rows hold."""
    held = total["actual"] > 0
    return ratio((values * held).sum(axis=-1), held.sum(axis=-1))
