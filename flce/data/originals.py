"""Users' rows as they gave them, for the models that can take them so."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from flce.data.name_order import label_key


def typed_labels(labels: Sequence[str]) -> np.ndarray:
    """Return labels as pandas would read them from a file: as numbers, as booleans, or as text."""
    if set(map(label_key, labels)) <= {"true", "false"}:
        return np.array([label_key(label) == "true" for label in labels])
    numbers = pd.to_numeric(pd.Series(labels), errors="coerce")
    return numbers.to_numpy() if numbers.notna().all() and numbers.is_unique else np.array(labels, object)


@dataclass(frozen=True, eq=False)
class UserColumns:
    """A table's columns in the user's order. They are put together only if a model asks for them."""

    read: Callable[[], pd.DataFrame]
    left_out: tuple[str, ...] = ()
    """Those that flce left out unasked, such as IDs, dates and free text."""
    categorical: tuple[str, ...] = ()
    """Those that the user said are categories, whatever they hold."""
    holders: Mapping[str, str] = field(default_factory=dict)
    """If the clients hold different columns, the client of each."""
    accepted: dict[str, pd.DataFrame | None] = field(default_factory=dict, init=False)
    """By a model's digest, the form of the table that it takes, if any. All seeds and folds share it."""

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every row of every table, and every column but those that the user left out."""
        return self.read()


@dataclass(frozen=True, eq=False)
class Originals:
    """What undoes a federation's encoding."""

    columns: UserColumns | None
    """`Samples.origins` are positions in it. It is None where the encoded features are all that there is."""
    amounts: np.ndarray | None
    """In a regression, every target as it was given."""
