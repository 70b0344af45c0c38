"""How one column becomes float32 features: a z-score, a feature per label, or an embedding."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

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

Writer = Callable[[np.ndarray, np.ndarray], None]
"""Writes some of a column's values into their features, which start as zeros."""

log = logging.getLogger("flce")


def fit_number(name: str, mean: float, deviation: float, missing: int) -> tuple[Column, NumberEncoding]:
    """A z-score. A missing value becomes the mean, with a 1 in a second feature."""
    column = Column(name, "number", 1 + bool(missing), missing, f"mean {mean:.4g}, deviation {deviation:.4g}")
    return column, NumberEncoding(mean=mean, deviation=deviation)


def fit_labels(variable: Variable, trained: np.ndarray, tested: np.ndarray) -> tuple[Column, LabelEncoding]:
    """A feature per level that clients hold, missing included. Other levels become all zeros.

    `trained` and `tested` count the rows of each of the variable's levels, and last the missing.
    """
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
    column = Column(variable.name, "category", int(positions.max()) + 1, int(trained[-1]), detail)
    # Validation would refuse too many labels before `checked_width` could name the remedy.
    return column, LabelEncoding.model_construct(
        are_codes=variable.are_codes, labels=variable.levels, positions=tuple(positions.tolist())
    )


def embedding_of(variable: Variable) -> EmbeddedEncoding:
    """Say how a column of texts or images is embedded. It tells nothing about them."""
    embedder = variable.embedder
    assert embedder is not None
    width = embedder.embed(variable.levels[:1]).shape[1]
    return EmbeddedEncoding(medium=embedder.medium, digest=embedder.digest, width=width)


def embedded_column(name: str, feature: EmbeddedEncoding, encoder: str, missing: int = 0) -> Column:
    return Column(name, "embedded", feature.width, missing, f"{feature.medium}, by {encoder}")


def encoder_of(column: Column) -> str:
    """Return the name that `embedded_column` was given. It has the commit of a model from the hub."""
    return column.detail.partition(", by ")[2]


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


def encode_features(encoding: Encoding, variables: Sequence[Variable], rows: np.ndarray) -> np.ndarray:
    """Encode some rows of the columns that an encoding uses."""
    check_encoded(len(rows), encoding.width)
    writers = [_writer(feature, v, rows) for feature, v in zip(encoding.features, variables, strict=True)]
    features = np.zeros((len(rows), encoding.width), np.float32)
    outs = np.split(features, np.cumsum([column.width for column, _ in encoding.used])[:-1], axis=1)
    step = max(1024, _BLOCK // encoding.width)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        for write, variable, out in zip(writers, variables, outs, strict=True):
            write(variable.values[rows[block]], out[block])
    return features


def _writer(feature: FeatureEncoding, variable: Variable, rows: np.ndarray) -> Writer:
    if isinstance(feature, NumberEncoding):
        return partial(_write_numbers, variable.name, feature)
    if isinstance(feature, LabelEncoding):
        found = find_labels(variable.levels, feature.labels)
        positions = [feature.positions[i] if i >= 0 else -1 for i in found]
        return partial(_write_labels, np.array([*positions, feature.positions[-1]]))
    assert variable.embedder is not None
    held = np.setdiff1d(variable.values[rows], [-1])  # Only what these rows hold is embedded.
    items = [variable.levels[code] for code in held]
    vectors = variable.embedder.embed(items) if items else np.empty((0, feature.width))
    return partial(_write_vectors, held, vectors)


def _write_numbers(name: str, feature: NumberEncoding, values: np.ndarray, out: np.ndarray) -> None:
    scores = (values - feature.mean) / feature.deviation
    missing = np.isnan(scores)
    if (np.abs(scores) > 1e30).any():
        raise InputError(f"The test set's {name!r} is far beyond the clients' values. Correct it.")
    out[:, 0] = np.where(missing, 0, scores)
    if out.shape[1] == 2:
        out[:, 1] = missing


def _write_labels(positions: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """`positions` holds the feature of each level, or -1. Its last, which code -1 indexes, is for missing."""
    features = positions[codes]
    known = np.flatnonzero(features >= 0)
    out[known, features[known]] = 1


def _write_vectors(held: np.ndarray, vectors: np.ndarray, codes: np.ndarray, out: np.ndarray) -> None:
    """`vectors` has a row for each of the sorted codes in `held`. An empty cell stays all zeros."""
    filled = codes >= 0
    out[filled] = vectors[np.searchsorted(held, codes[filled])]
