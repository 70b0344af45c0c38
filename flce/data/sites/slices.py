"""Slices that have the same names at every site, although no site sees another's rows."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist

import numpy as np

from flce.core.errors import InputError
from flce.data.columns.inference import Variable
from flce.data.columns.slices import (
    EDGE_SHARES,
    LONGEST_NAME,
    MOST_POINTS,
    name_periods,
    name_ranges,
    pool_rare,
    round_edges,
    slice_rows,
)
from flce.data.encoding import Encoding, LabelEncoding, NumberEncoding
from flce.data.name_order import label_key
from flce.data.read.headers import header_key
from flce.data.sites.description import Description


def slice_edges(name: str, descriptions: Iterable[Description], encoding: Encoding) -> list[float]:
    """Return round edges that would part a normal column into equal ranges, or none if it needs no ranges."""
    key = header_key(name)
    columns = (column for each in descriptions for column in (each.target, *each.columns))
    patterns = [c.numbers.pattern for c in columns if c.numbers and header_key(c.name) == key]
    scales = {
        header_key(column.name): (feature.mean, feature.deviation)
        for column, feature in encoding.used
        if isinstance(feature, NumberEncoding)
    }
    if encoding.task == "regression":
        scales[header_key(encoding.columns[0].name)] = encoding.target_mean, encoding.target_scale
    if key not in scales or all(pattern.distinct <= MOST_POINTS for pattern in patterns):
        return []
    mean, deviation = scales[key]
    points = np.array([NormalDist(mean, deviation).inv_cdf(share) for share in EDGE_SHARES])
    if all(pattern.whole for pattern in patterns):
        points = np.ceil(points)
    # Nobody knows the lowest value either. A deviation below the first point stands in for it.
    return round_edges(np.unique(points), points[0] - deviation)


def shared_slices(
    column: Variable, rows: np.ndarray, encoding: Encoding, edges: Sequence[float]
) -> np.ndarray:
    """Name the slice of each of these rows. Dates go by quarter, and labels take the encoding's spelling."""
    values = column.values[rows]
    if column.kind == "date":
        return pool_rare(name_periods(values, "Q"))
    if column.kind == "number":
        if edges:
            return name_ranges(values, edges)
        if len(np.unique(values[~np.isnan(values)])) > MOST_POINTS:
            raise InputError(
                f"The sites can agree on ranges of {column.name!r} only if it is a feature. Leave it out of "
                "--ignore, or choose another column for --explain-by."
            )
        return slice_rows(column, rows)
    labels = list(encoding.classes)
    for used, feature in encoding.used:
        if isinstance(feature, LabelEncoding) and header_key(used.name) == header_key(column.name):
            labels = list(feature.labels)
    spellings = {label_key(label): label[:LONGEST_NAME] for label in labels}
    names, places = np.unique(slice_rows(column, rows), return_inverse=True)
    return np.asarray(np.array([spellings.get(label_key(name), name) for name in names.tolist()])[places])
