"""The linear and quadratic programs behind the least core and the nucleolus, for utilities of size about 1.

Few coalitions bind, about one per client. So each program is solved on a few, the most violated of the
rest are added, and so on until none is violated.
"""

import numpy as np
import scipy  # It imports `optimize`, which is slow, only on first use.
from scipy.linalg import null_space

from flce.core.errors import InputError

TOLERANCE = 1e-9
_UNBOUNDED = 3  # A status of linprog.


def least_deficit(
    coalitions: np.ndarray,
    gain: np.ndarray,
    settled: np.ndarray,
    sums: np.ndarray,
    floor: np.ndarray | None = None,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Minimise e subject to coalitions @ φ + e ≥ gain, settled @ φ = sums and φ ≥ floor.

    Returns one solution φ, its e, and the numbers of rows that bind in every solution (at least one).
    """
    n = coalitions.shape[1]
    by_size = np.argsort(coalitions.sum(axis=1), kind="stable")
    rows = np.union1d(by_size[:n], by_size[-n:])
    lower = np.append(np.full(n, -np.inf) if floor is None else floor, -np.inf)
    bound = -np.inf
    while True:
        result = scipy.optimize.linprog(
            c=np.append(np.zeros(n), 1),
            A_ub=-np.column_stack([coalitions[rows], np.ones(len(rows))]),
            b_ub=-gain[rows],
            A_eq=np.column_stack([settled, np.zeros(len(settled))]),
            b_eq=sums,
            bounds=np.column_stack([lower, np.full(n + 1, np.inf)]),
            method="highs-ds",
            options={
                "presolve": False,
                "primal_feasibility_tolerance": TOLERANCE / 10,
                "dual_feasibility_tolerance": TOLERANCE / 10,
            },
        )
        if result.status == _UNBOUNDED:
            if len(rows) == len(coalitions):
                raise InputError(
                    "These coalitions do not bound the least core's deficit. Include every client on its own."
                )
            rows = np.arange(len(coalitions))
            continue
        if not result.success:
            raise RuntimeError(f"The least core's linear program was not solved: {result.message}")
        values = result.x[:n]
        excess = gain - _paid(coalitions, values)
        violated = _most_violated(excess - result.x[n], rows, 2 * n)
        if not len(violated):
            return values, float(excess.max()), rows[-result.ineqlin.marginals > TOLERANCE]
        if result.x[n] > bound + TOLERANCE:  # Dropping slack rows only after progress rules out a cycle.
            bound = result.x[n]
            tight = excess[rows] >= bound - TOLERANCE
            tight[np.argsort(excess[rows])[-2 * n :]] = True
            rows = rows[tight]
        rows = np.append(rows, violated)


def least_norm(coalitions: np.ndarray, least: np.ndarray, total: float) -> np.ndarray:
    """Minimise ‖φ‖ subject to coalitions @ φ ≥ least and Σ φ = total, which some φ must satisfy.

    With φ = the equal split + basis @ z, this is min ‖z‖ subject to G z ≥ h, whose binding rows are the
    positive entries of a non-negative least-squares solution (Lawson and Hanson's least-distance program).
    """
    n = coalitions.shape[1]
    basis = null_space(np.ones((1, n)))
    values = equal = np.full(n, total / n)
    rows = np.zeros(0, dtype=int)
    while len(violated := _most_violated(least - _paid(coalitions, values), rows, 4 * n)):
        rows = np.append(rows, violated)
        # The least core has no interior, so rounding could leave it empty: widen it to find the rows.
        h = least[rows] - coalitions[rows] @ equal - TOLERANCE / 10
        weights = _non_negative_fit(np.vstack([(coalitions[rows] @ basis).T, h]), np.eye(n)[-1])
        binding = rows[weights > 0]
        equations = np.vstack([coalitions[binding], np.ones(n)])
        values = np.linalg.lstsq(equations, np.append(least[binding], total))[0]
    if (violation := (least - _paid(coalitions, values)).max()) > 1000 * TOLERANCE:
        raise RuntimeError(f"The least core's tie-break was not solved: it is off by {violation:.1e}.")
    return values


def _non_negative_fit(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Minimise ‖matrix @ w − target‖ subject to w ≥ 0.

    Tied utilities make columns dependent. The fast solver can then stop far from the minimum without an
    error, so its answer is checked: at the minimum, no weight could rise and lower the residual.
    """
    weights, _ = scipy.optimize.nnls(matrix, target, maxiter=100 * matrix.shape[1])
    if (matrix.T @ (target - matrix @ weights)).max() <= TOLERANCE:
        return np.asarray(weights)
    return np.asarray(
        scipy.optimize.lsq_linear(matrix, target, (0, np.inf), method="bvls", tol=TOLERANCE / 1000).x
    )


def _paid(coalitions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return coalitions @ values without a copy of the boolean matrix as floats, eight times its size."""
    return np.einsum("sc,c->s", coalitions, values)


def _most_violated(violation: np.ndarray, included: np.ndarray, count: int) -> np.ndarray:
    """Return the numbers of up to `count` violated rows, of those not yet included."""
    rows = np.setdiff1d(np.flatnonzero(violation > TOLERANCE), included, assume_unique=True)
    return rows if len(rows) <= count else rows[np.argpartition(violation[rows], -count)[-count:]]
