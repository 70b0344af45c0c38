"""Minimising many smooth, convex functions side by side, by preconditioned L-BFGS (Nocedal, 1980)."""

from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From some functions' points and positions to their values and gradients."""
Precondition = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From some functions' vectors and positions to those vectors times a rough inverse of their Hessians."""
MEMORY = 30
LONGEST_MOVE = 5.0


def minimise(
    evaluate: Objective, precondition: Precondition, start: np.ndarray, tolerance: np.ndarray, most_steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each function's minimum, and the positions of those that did not reach it.

    A function is done once a full step would lower it by less than its tolerance. Each step evaluates all
    others once, so a step that overshoots is shortened in the next.
    """
    found, active, points = start.copy(), np.arange(len(start)), start.copy()
    values, slopes = evaluate(points, active)
    moves, changes = (np.zeros((0, *start.shape)) for _ in range(2))
    scales, lengths = np.ones(len(start)), np.ones(len(start))
    for steps_left in reversed(range(most_steps)):
        directions = -_inverse_hessian_times(slopes, moves, changes, scales, precondition, active)
        gains = -np.vecdot(slopes, directions)
        found[active], going = points + directions, ~(gains < tolerance[active])
        active, points, values, slopes, directions, gains, scales, lengths = (
            each[going] for each in (active, points, values, slopes, directions, gains, scales, lengths)
        )
        if not (len(active) and steps_left):
            break
        lengths = np.minimum(lengths, LONGEST_MOVE / np.abs(directions).max(axis=1))
        move = lengths[:, None] * directions
        new_values, new_slopes = evaluate(points + move, active)
        is_lower = new_values <= values - 1e-4 * lengths * gains + 1e-13 * np.abs(values)
        move, change = (np.where(is_lower[:, None], each, 0) for each in (move, new_slopes - slopes))
        points, slopes, values = points + move, slopes + change, np.where(is_lower, new_values, values)
        moves, changes = (
            np.concatenate([old[1 - MEMORY :, going], new[None]])
            for old, new in ((moves, move), (changes, change))
        )
        bend, size = np.vecdot(move, change), np.vecdot(change, precondition(change, active))
        scales = np.divide(bend, size, out=scales, where=bend > 0)
        lengths = np.where(is_lower, 1, lengths / 4)
    return found, active


def _inverse_hessian_times(
    vectors: np.ndarray,
    moves: np.ndarray,
    changes: np.ndarray,
    scales: np.ndarray,
    precondition: Precondition,
    active: np.ndarray,
) -> np.ndarray:
    """The two loops of L-BFGS. A step that was not taken is all zeros, and counts for nothing."""
    bends = np.vecdot(moves, changes)
    weights, amounts = 1 / np.where(bends > 0, bends, np.inf), []
    for move, change, weight in zip(moves[::-1], changes[::-1], weights[::-1], strict=True):
        amounts.append(weight * np.vecdot(move, vectors))
        vectors = vectors - amounts[-1][:, None] * change
    vectors = scales[:, None] * precondition(vectors, active)
    for move, change, weight, amount in zip(moves, changes, weights, amounts[::-1], strict=True):
        vectors += (amount - weight * np.vecdot(change, vectors))[:, None] * move
    return vectors
