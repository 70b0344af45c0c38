"""The tasks, and their test metrics in the order in which engines return and the cache stores them."""

from typing import Literal

Task = Literal["binary", "multiclass", "regression"]

METRICS: dict[Task, tuple[str, ...]] = {
    "binary": ("accuracy", "f1", "macro-f1", "log-loss", "auc"),
    "multiclass": ("accuracy", "macro-f1", "log-loss", "auc"),
    "regression": ("r2", "rmse", "mae"),
}
"""A task's first metric is its default utility."""

TEST_METRICS = tuple(dict.fromkeys(metric for metrics in METRICS.values() for metric in metrics))

NEGATED = ("log-loss", "rmse", "mae")
"""Errors, which are negated so that more is better for every metric."""
