"""How few rows can be singled out by subtracting the sums over two divisions of the same rows."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, maximum_flow


def fewest_singled_out(one: np.ndarray, other: np.ndarray, groups: np.ndarray | None = None) -> int:
    """Return the fewest rows, or groups, that any combination of the sums over both divisions' sets rests on.

    `one` and `other` number each row's set. Take the sets as a graph's nodes, and each row as an edge between
    its two sets. The rows that a combination does not cancel then form a cut, so this is the smallest cut.
    """
    units = np.arange(len(one)) if groups is None else groups
    left, right = (np.unique_inverse(sets).inverse_indices for sets in (one, other))
    right = right + left.max() + 1
    ends, size = np.unique(np.column_stack([left, right, units]), axis=0)[:, :2].T, right.max() + 1
    graph = sparse.csr_array((np.ones(ends.shape[1], np.int32), tuple(ends)), (size, size))
    graph = graph + graph.T
    _, parts = connected_components(graph)
    roots = np.unique_all(parts).indices[parts]
    return min(int(maximum_flow(graph, r, node).flow_value) for node, r in enumerate(roots) if node != r)
