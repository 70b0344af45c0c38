"""Guessing whether a target of numbers holds classes or amounts, and saying when the guess is in doubt."""

import logging

import numpy as np

from flce.core.tasks import Task
from flce.data.limits import MAX_CLASSES

FEW = 20
"""Up to this many distinct values are taken for labels: whole-number targets, or numbers among words."""
LEAST_AMOUNTS = 4
"""Fewer distinct whole numbers than this are taken for classes without remark."""
UNEVEN = 4
"""Frequencies are uneven if the commonest value is more than this many times as frequent as the rarest."""
ROWS_PER_CLASS = 3
"""Values that repeat less often than this, on average, are not classes."""

log = logging.getLogger("flce")


def guess_task(
    distinct: int, whole: bool, *, are_class_numbers: bool = False, n_outputs: int | None = None
) -> Task:
    """Guess the task of a target with so many different numbers, which may all be `whole`.

    `are_class_numbers` says that they count from 0 as classes do, so that there may be many. If a model is
    given with the targets, its `n_outputs` for a row decide.
    """
    if distinct <= 2 and (n_outputs or 1) <= 2:
        return "binary"
    if n_outputs is not None:
        return "multiclass" if n_outputs > 1 else "regression"
    return "multiclass" if whole and (distinct <= FEW or are_class_numbers) else "regression"


def are_amounts(distinct: int, whole: bool, task: Task | None) -> bool:
    """Tell whether a target of so many different numbers is one for regression. `task` is the user's word."""
    return distinct > 1 and (task or guess_task(distinct, whole)) == "regression"


def warn_of_guessed_task(name: str, values: np.ndarray, counts: np.ndarray, task: Task, option: str) -> None:
    """Warn if the other task is plausible too, given the sorted distinct `values` and the rows of each.

    In `option`, `{task}` stands for that task.
    """
    if len(values) < LEAST_AMOUNTS or (values % 1).any():
        return
    if task == "regression":
        in_doubt = len(values) <= min(MAX_CLASSES, counts.sum() / ROWS_PER_CLASS)
        read_as, meant, other = "amounts", "classes", "multiclass"
    else:
        in_doubt = len(values) > FEW or counts.max() > UNEVEN * counts.min()
        read_as, meant, other = "classes", "counts or scores", "regression"
    if in_doubt:
        log.warning(
            "%s holds %d different whole numbers from %d to %d, which are read as %s. If they are %s, pass "
            "%s; %s confirms the guess.",
            *(name, len(values), values[0], values[-1], read_as, meant),
            *(option.format(task=other), option.format(task=task)),
        )


def contradicts(integers: np.ndarray, task: Task) -> bool:
    """Tell whether integer targets look more like the other task than the one that was guessed."""
    distinct, counts = np.unique(integers, return_counts=True)
    if task == "regression":  # Classes are numbered from 1, with few gaps, and each has several rows.
        numbered = distinct[0] == 1 and distinct[-1] <= min(MAX_CLASSES, 1.1 * len(distinct))
        return bool(numbered and counts.mean() >= ROWS_PER_CLASS and not _fades_out(counts))
    return _fades_out(counts)


def _fades_out(counts: np.ndarray) -> bool:
    """Tell whether the highest values have only a few rows each, as those of counts do."""
    if len(counts) <= LEAST_AMOUNTS:
        return False
    highest_third = counts[-(len(counts) // 3 + 1) :]
    return bool(counts[-1] <= min(5, counts.max() / 10) and highest_third.mean() <= counts.max() / 4)
