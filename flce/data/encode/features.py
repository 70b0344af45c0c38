"""How one column becomes float32 features: a z-score, a feature per label, or an embedding."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flce.core.errors import InputError
from flce.core.text import listed
from flce.data.columns.inference import Variable, find_labels
from flce.data.encoding import EmbeddedEncoding, Encoding, FeatureEncoding, LabelEncoding, NumberEncoding
from flce.data.limits import MAX_WIDTH, check_encoded
from flce.data.schema import Column

_BLOCK = 1 << 20
"""Values encoded at a time: a block that stays in cache while its columns are written one by one."""
MANY_LABELS, MANY_VALUES = 1_000, 100_000_000
"""A column is too large to encode in full if it exceeds both: in labels, and in labels times rows."""
KEPT_LABELS = 100
"""Of such a column, this many of the commonest labels get a feature each, and the others share one."""

log = logging.getLogger("flce")


@dataclass(frozen=True, eq=False)
class NumberEncoder:
    """A z-score. A missing value becomes the mean, with a 1 in a second feature."""

    column: Column
    mean: float
    deviation: float

    @classmethod
    def fit(cls, name: str, mean: float, deviation: float, missing: int) -> "NumberEncoder":
        detail = f"mean {mean:.4g}, deviation {deviation:.4g}"
        return cls(Column(name, "number", 1 + bool(missing), missing, detail), mean, deviation)

    def write(self, values: np.ndarray, out: np.ndarray) -> None:
        scores = (values - self.mean) / self.deviation
        missing = np.isnan(scores)
        if (np.abs(scores) > 1e30).any():
            raise InputError(
                f"The test set's {self.column.name!r} is far beyond the clients' values. Correct it."
            )
        out[:, 0] = np.where(missing, 0, scores)
        if self.column.width == 2:
            out[:, 1] = missing


@dataclass(frozen=True, eq=False)
class CategoryEncoder:
    """A feature per level that clients hold, missing included. Other levels become all zeros."""

    column: Column
    positions: np.ndarray
    """The feature of each level, or -1 for none. The last entry, which code -1 indexes, is for missing."""

    @classmethod
    def fit(cls, variable: Variable, trained: np.ndarray, tested: np.ndarray) -> "CategoryEncoder":
        """`trained` and `tested` count the rows of each of the variable's levels, and last the missing."""
        levels, held = np.array([*variable.levels, "(missing)"], dtype=object), trained > 0
        positions = np.where(held, held.cumsum() - 1, -1)
        detail = listed(levels[held].tolist(), 4)
        labels, rows = int(held[:-1].sum()), int(trained.sum())
        if labels > MANY_LABELS and labels * rows > MANY_VALUES and not variable.keeps_all_levels:
            positions = _group_rare_labels(trained)
            detail = f"the {KEPT_LABELS} commonest of {labels:,} labels, and one feature for the others"
            log.warning(
                "Column %r has %s labels, too many for a feature each. The %d commonest keep theirs, and the "
                "others share one. Pass the column to --ignore if it is an ID, or to --categorical to keep "
                "every label, which takes %.1f GB.",
                *(variable.name, f"{labels:,}", KEPT_LABELS, 4e-9 * labels * (rows + tested.sum())),
            )
        if (untrained := (tested > 0) & ~held).any():
            detail += f"; only in the test set: {listed(levels[untrained].tolist(), 4)}"
        return cls(
            Column(variable.name, "category", int(positions.max()) + 1, int(trained[-1]), detail), positions
        )

    def write(self, codes: np.ndarray, out: np.ndarray) -> None:
        positions = self.positions[codes]
        known = np.flatnonzero(positions >= 0)
        out[known, positions[known]] = 1


@dataclass(frozen=True, eq=False)
class EmbeddingEncoder:
    """A pretrained encoder's vector for each text or image. An empty cell becomes all zeros."""

    column: Column
    variable: Variable
    rows: np.ndarray
    """The rows that will be written. No others are embedded."""

    @classmethod
    def fit(cls, variable: Variable, rows: np.ndarray) -> "EmbeddingEncoder":
        assert variable.embedder is not None
        missing = int(variable.missing[rows].sum())
        return cls(
            embedded_column(variable.name, embedding_of(variable), variable.embedder.name, missing),
            variable,
            rows,
        )

    @cached_property
    def _embedded(self) -> tuple[np.ndarray, np.ndarray]:
        """The codes that the rows hold, in order, and the vector of each."""
        assert self.variable.embedder is not None
        codes = np.setdiff1d(self.variable.values[self.rows], [-1])
        return codes, self.variable.embedder.embed([self.variable.levels[code] for code in codes])

    def write(self, codes: np.ndarray, out: np.ndarray) -> None:
        if (filled := codes >= 0).any():
            embedded, vectors = self._embedded
            out[filled] = vectors[np.searchsorted(embedded, codes[filled])]


Encoder = NumberEncoder | CategoryEncoder | EmbeddingEncoder


def embedding_of(variable: Variable) -> EmbeddedEncoding:
    """Say how a column of texts or images is embedded. It tells nothing about them."""
    embedder = variable.embedder
    assert embedder is not None
    width = embedder.embed(variable.levels[:1]).shape[1]
    return EmbeddedEncoding(medium=embedder.medium, digest=embedder.digest, width=width)


def embedded_column(name: str, feature: EmbeddedEncoding, encoder: str, missing: int = 0) -> Column:
    return Column(name, "embedded", feature.width, missing, f"{feature.medium}, by {encoder}")


def encoding_of(encoder: Encoder, variable: Variable) -> FeatureEncoding:
    """Return what it takes to encode other rows as this encoder does."""
    if isinstance(encoder, NumberEncoder):
        return NumberEncoding(mean=encoder.mean, deviation=encoder.deviation)
    if isinstance(encoder, EmbeddingEncoder):
        return embedding_of(variable)
    positions = tuple(encoder.positions.tolist())
    return LabelEncoding(are_codes=variable.are_codes, labels=variable.levels, positions=positions)


def encoders_for(encoding: Encoding, variables: Sequence[Variable], rows: np.ndarray) -> list[Encoder]:
    """Return the encoders that an encoding stands for, for some rows of the columns that it uses."""
    encoders: list[Encoder] = []
    for (column, feature), variable in zip(encoding.used, variables, strict=True):
        if isinstance(feature, NumberEncoding):
            encoders.append(NumberEncoder(column, feature.mean, feature.deviation))
        elif isinstance(feature, EmbeddedEncoding):
            encoders.append(EmbeddingEncoder(column, variable, rows))
        else:
            found = find_labels(variable.levels, feature.labels)
            positions = [feature.positions[i] if i >= 0 else -1 for i in found]
            encoders.append(CategoryEncoder(column, np.array([*positions, feature.positions[-1]])))
    return encoders


def _group_rare_labels(counts: np.ndarray) -> np.ndarray:
    """Lay the features out as: the commonest labels, all other labels, then missing."""
    positions = np.where(counts > 0, KEPT_LABELS, -1)
    positions[np.argsort(-counts[:-1], kind="stable")[:KEPT_LABELS]] = np.arange(KEPT_LABELS)
    if counts[-1]:
        positions[-1] = KEPT_LABELS + 1
    return positions


def checked_width(columns: Sequence[Column]) -> int:
    """Return the number of features that the columns become."""
    width = sum(column.width for column in columns)
    if width > MAX_WIDTH:
        widest = max(columns, key=lambda column: column.width)
        raise InputError(
            f"The columns become {width:,} features, {widest.width:,} of them from {widest.name!r}; the "
            f"limit is {MAX_WIDTH:,}. Group its values, or pass it to --ignore."
        )
    return width


def encode_features(
    encoders: Sequence[Encoder], columns: Sequence[np.ndarray], rows: np.ndarray
) -> np.ndarray:
    """Encode some rows of the columns, each of which has its encoder."""
    width = checked_width([encoder.column for encoder in encoders])
    check_encoded(len(rows), width)
    ends = np.cumsum([encoder.column.width for encoder in encoders])
    features = np.zeros((len(rows), width), np.float32)
    step = max(1024, _BLOCK // width)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        for encoder, values, end in zip(encoders, columns, ends, strict=True):
            encoder.write(values[rows[block]], features[block, end - encoder.column.width : end])
    return features
