"""The tasks, and the test metrics that every result has, in the order in which engines return them.

The metrics themselves are in `flce/scoring/metrics`. One that is not listed here is scored when it is the
utility. One that is listed for a task of tables also needs a kernel in the compiled engine.
"""

from typing import Literal

Task = Literal["binary", "multiclass", "regression"]
"""The tasks whose target is one class or one number. Tables have these."""
ArrayTask = Literal["multilabel", "multioutput", "survival", "segmentation", "tokens", "next-token"]
"""The tasks in which a row's target is an array."""
AnyTask = Task | ArrayTask

METRICS: dict[Task, tuple[str, ...]] = {
    "binary": ("accuracy", "f1", "macro-f1", "log-loss", "auc"),
    "multiclass": ("accuracy", "macro-f1", "log-loss", "auc"),
    "regression": ("r2", "rmse", "mae"),
}
"""A task's first metric is its default utility."""

ARRAY_METRICS: dict[ArrayTask, tuple[str, ...]] = {
    "multilabel": ("f1", "macro-f1", "accuracy", "log-loss", "auc"),
    "multioutput": ("r2", "rmse", "mae"),
    "survival": ("concordance", "log-loss"),
    "segmentation": ("dice", "iou", "accuracy", "log-loss"),
    "tokens": ("accuracy", "log-loss"),
    "next-token": ("log-loss", "accuracy"),
}
TASK_METRICS: dict[str, tuple[str, ...]] = {
    task: metrics for table in (METRICS, ARRAY_METRICS) for task, metrics in table.items()
}

DENSE_TASKS: tuple[ArrayTask, ...] = ("segmentation", "tokens", "next-token")
"""The tasks with a class at each position of a row: a pixel, or a token."""

TEST_METRICS = tuple(dict.fromkeys(metric for metrics in METRICS.values() for metric in metrics))
ALL_METRICS = tuple(dict.fromkeys(metric for metrics in TASK_METRICS.values() for metric in metrics))
