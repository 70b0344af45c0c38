"""What the server and its clients both work out from an encoding."""

from statistics import NormalDist

import numpy as np

from flce.data.encode.format import Encoding
from flce.data.schema import EXAMPLE_ROWS, Schema

QUARTILES = [NormalDist().inv_cdf(share) for share in (0.25, 0.5, 0.75)]
"""Those of a standardised target if it were normal. Nobody knows the real ones."""


def schema_of(encoding: Encoding) -> Schema:
    example = np.zeros((EXAMPLE_ROWS, encoding.width), np.float32)
    return Schema(encoding.task, example, encoding.classes, encoding.target_scale)


def n_label_groups(schema: Schema) -> int:
    return len(schema.classes) or len(QUARTILES) + 1


def label_shares(targets: np.ndarray, schema: Schema) -> np.ndarray:
    """Return the share of the rows in each class or, for regression, each quarter of the target's range."""
    groups = np.searchsorted(QUARTILES, targets) if schema.task == "regression" else targets
    return np.bincount(groups, minlength=n_label_groups(schema)) / len(targets)
