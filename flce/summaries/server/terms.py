"""From a site's own terms to the shared ones: 1, the encoded features, any random ones, and the target."""

from collections.abc import Sequence

import numpy as np

from flce.data.columns.inference import find_labels
from flce.data.encoding import Encoding, LabelEncoding, NumberEncoding
from flce.data.read.headers import header_key
from flce.summaries.file.summary import NO_LABEL, SiteSummary, SummedColumn


def to_shared_terms(summary: SiteSummary, encoding: Encoding) -> np.ndarray:
    """Return the matrix (shared terms, own terms) that encodes a row, and so sums of rows too.

    What the site has merged or withheld is filled in with its own mean. A mark, as for a missing number,
    would tell the model which site a row is from, and the site would be paid for that.
    """
    own, widths = np.eye(len(summary.terms)), [len(column.terms) for column in summary.columns]
    own[:, 0] += summary.centre  # Each row now gives a term with its centre put back.
    (one,), *features, random, target = np.split(
        own, np.cumsum([1, *widths[:-1], len(own) - 1 - sum(widths)])
    )
    by_name = {header_key(c.name): (c, terms) for c, terms in zip(summary.columns, features, strict=False)}
    rows = [one[None]]
    for shared, feature in encoding.used:
        column, terms = by_name[header_key(shared.name)]
        if isinstance(feature, NumberEncoding):
            rows.append(_number(column, terms, one, feature)[: shared.width])
        elif isinstance(feature, LabelEncoding):
            rows.append(_labels(column, terms, one, (*feature.labels, NO_LABEL), feature.positions))
        else:
            rows.append(terms)
    if classes := encoding.classes:
        by_class = _labels(summary.target, target, one, classes, range(len(classes)))
        outputs = by_class[-encoding.model_schema.n_outputs :]  # Of two classes, only the second.
    else:
        outputs = (target - encoding.target_mean * one) / encoding.target_scale
    return np.vstack([*rows, random, outputs])


def _number(column: SummedColumn, terms: np.ndarray, one: np.ndarray, scale: NumberEncoding) -> np.ndarray:
    """Return the z-score, which is 0 where the number is missing, and the mark of a missing number."""
    if column.kind == "empty":
        return np.array([0 * one, one])
    numbers = terms[0] if column.mean is None else column.mean * one
    missing, centre = terms[1] if column.has_missing else 0 * one, numbers[0]
    return np.array(
        [(numbers - scale.mean * one - (centre - scale.mean) * missing) / scale.deviation, missing]
    )


def _labels(
    column: SummedColumn, terms: np.ndarray, one: np.ndarray, labels: Sequence[str], positions: Sequence[int]
) -> np.ndarray:
    """`positions` holds the feature of each of the `labels`, or −1."""
    others = {NO_LABEL: 1.0} if column.kind == "empty" else column.others
    places = [positions[found] for found in find_labels((*column.labels, *others), labels)]
    features = np.zeros((max(positions) + 2, len(one)))  # The last takes the labels that have none.
    features[places] = np.vstack([terms, np.outer([*others.values()], one - terms.sum(axis=0))])
    return features[:-1]
