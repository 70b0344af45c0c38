"""A site's columns before they are summed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from flce.core.errors import InputError
from flce.data.columns.inference import Variable
from flce.data.encode.features import embedding_of
from flce.data.encoding import EmbeddedEncoding
from flce.summaries.file.plan import MOST_TERMS, ColumnPlan
from flce.summaries.file.summary import NO_LABEL, ColumnKind

MERGED = -1
LONGEST_ENTRY = 4.0
"""An entry of a shortened vector is about standard normal, and is cut off here."""
DEVIATIONS_IN_BOUNDS = 6
"""For random features, a number's bounds are taken to lie so many standard deviations apart."""


@dataclass(frozen=True, eq=False)
class SiteColumn:
    name: str
    kind: ColumnKind
    values: np.ndarray
    """Numbers with NaN where missing, positions in `labels` or `MERGED`, or (rows, width)."""
    labels: tuple[str, ...] = ()
    are_codes: bool = False
    embedded: EmbeddedEncoding | None = None

    @classmethod
    def of(cls, variable: Variable, dimensions: int) -> Self:
        if variable.kind == "category":
            labels = (*variable.levels, NO_LABEL)
            return cls(variable.name, "labels", variable.values % len(labels), labels, variable.are_codes)
        if variable.embedder is None:
            return cls(variable.name, "number", variable.values)
        embedded, vectors = embedding_of(variable), variable.embedder.embed(variable.levels).astype(float)
        if dimensions < embedded.width:
            vectors = vectors @ _normal_numbers(embedded.width, dimensions) / np.sqrt(embedded.width)
        vectors = np.vstack([vectors, 0 * vectors[0]]).clip(-LONGEST_ENTRY, LONGEST_ENTRY)
        embedded = embedded.model_copy(update={"width": vectors.shape[1]})
        return cls(variable.name, "vectors", vectors[variable.values], embedded=embedded)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    @property
    def label_rows(self) -> np.ndarray:
        return np.bincount(self.values[self.values != MERGED], minlength=len(self.labels))


def random_features(columns: Sequence[SiteColumn], plan: ColumnPlan | None) -> np.ndarray:
    """Return (rows, features): cosines of random mixes of the columns (Rahimi and Recht, 2007).

    The plan alone fixes the mixes, so they are the same at every site. Cosines are bounded, and unlike ReLUs
    none of them is zero for all but a few rows.
    """
    if plan is None or not plan.random_features:
        return np.zeros((len(columns[0].values), 0))
    inputs = []
    for column in columns[:-1]:
        planned = plan.columns[column.name]
        if planned.embed:
            inputs.append(column.values / np.sqrt(column.values.shape[1]))
        elif planned.labels:
            inputs.append(column.values[:, None] == np.arange(len(column.labels)))
        else:
            low, high = planned.bounds
            places = np.nan_to_num((column.values - low) / (high - low) - 0.5)
            inputs.append(DEVIATIONS_IN_BOUNDS * places[:, None])
    rows = np.hstack(inputs)
    weights = _normal_numbers(rows.shape[1] + 1, plan.random_features)
    return np.asarray(np.cos(rows @ weights[1:] / np.sqrt(len(inputs)) + np.pi * weights[0]))


def check_term_count(count: int) -> None:
    if count > MOST_TERMS:
        raise InputError(
            f"The columns become {count:,} terms, and a summary holds at most {MOST_TERMS:,}. Use fewer "
            "columns, labels, random features or --dimensions."
        )


def _normal_numbers(rows: int, columns: int) -> np.ndarray:
    """NumPy keeps its uniform numbers the same between versions, and sites may have different ones."""
    return np.asarray(ndtri(np.random.default_rng(0).uniform(1e-9, 1 - 1e-9, (rows, columns))))
