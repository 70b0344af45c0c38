"""Refusing sums that no table of rows could have. Sums of a made-up table pass, like any others."""

import numpy as np

from flce.data.checked import require
from flce.data.limits import MAX_CELLS

ROUNDING = 1e-9
IMPOSSIBLE = "no table has these sums, since {}"


def check_exact_sums(sums: np.ndarray, is_counted: np.ndarray, share_a_column: np.ndarray) -> None:
    """`is_counted` marks the terms that are 0 or 1, and `share_a_column` the pairs from one column."""
    counts = sums[:, is_counted][:, :, is_counted]
    rows, own = counts[:, :1, :1], counts[:, :1]
    _require((counts % 1 == 0).all() and 1 <= rows.min() <= rows.max() <= MAX_CELLS, "a count is not one")
    _require((counts.diagonal(axis1=1, axis2=2) == own[:, 0]).all(), "a label has two different counts")
    fewest = np.maximum(own + own.swapaxes(1, 2) - rows, 0)
    _require(((fewest <= counts) & (counts <= own)).all(), "two labels share too many rows, or too few")
    exclusive = share_a_column & is_counted & ~np.eye(len(is_counted), dtype=bool)
    _require(not sums[:, exclusive].any(), "some rows have two values in one column")
    squares = sums.diagonal(axis1=1, axis2=2)
    _require(squares.min() >= 0 and not sums[squares == 0].any(), "a variance is negative")
    _require_variances(sums, np.sqrt(np.where(squares > 0, squares, 1)), ROUNDING * len(is_counted))


def check_noisy_sums(sums: np.ndarray, deviations: np.ndarray) -> None:
    """Allow for the noise: a Gaussian table's eigenvalues stay within about twice a row's length."""
    require(deviations.min() > 0, "a sum has no noise")
    _require(np.abs(sums[:, 0, 0]).max() <= MAX_CELLS, "a count is not one")
    scales = np.sqrt(deviations.diagonal())
    scaled = deviations / np.outer(scales, scales)
    _require_variances(sums, scales[None], 3 * np.linalg.norm(scaled, axis=1).max() + 6 * scaled.max())


def _require_variances(sums: np.ndarray, scales: np.ndarray, slack: float) -> None:
    """Whatever weights are put on the terms, the sum of the squared results cannot be negative."""
    with np.errstate(all="ignore"):
        scaled = sums / scales[:, None] / scales[:, :, None]
    holds = np.isfinite(scaled).all() and np.linalg.eigvalsh(scaled).min() >= -slack
    _require(holds, "a variance is negative or a correlation is beyond 1")


def _require(holds: bool | np.bool_, problem: str) -> None:
    require(bool(holds), IMPOSSIBLE.format(problem))
