"""A site's work on stacks of stepwise models: its part in a step, and scoring them on its test rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from flce.core.errors import Refusal
from flce.core.features import refusal
from flce.core.options import resolve_options
from flce.core.tasks import AnyTask
from flce.data.federation import Samples
from flce.evaluators.stepwise.evaluator import make_step_model
from flce.evaluators.stepwise.group import PooledSteps
from flce.live.protocol.messages import StackTask
from flce.live.protocol.payload import library_digest, read_metric
from flce.live.protocol.settings import SitePolicy
from flce.live.site.rows import SiteRows
from flce.live.site.scoring import OWN, score_stack
from flce.models.stepwise.model import OVERVIEW, StepModel
from flce.training.threads import torch_threads


def check_policy(
    kind: type[StepModel], options: Mapping[str, Any], policy: SitePolicy, task: AnyTask | None
) -> None:
    """Refuse a model that a site's own limits rule out."""
    if policy.clip or not policy.label_counts:
        raise Refusal(
            f"It clips its updates or withholds its counts, and {kind.name} needs exact sums. Use a torch "
            "model."
        )
    kind.check_floor(resolve_options(kind.name, kind, options), policy.min_label_rows, task)


class StepWork:
    def __init__(self, task: StackTask, fold: SiteRows, described: Samples, policy: SitePolicy) -> None:
        """`described` are the rows that the site's summaries are of. Its overview is of those too."""
        model, rows = make_step_model(fold.schema, task.settings), fold.training_rows(task.portion)
        check_policy(type(model), task.settings.model_options, policy, fold.schema.task)
        if not rows.is_honest:
            raise Refusal(str(refusal("live stepwise", "update attacks")))
        if task.layout != library_digest(model):
            raise Refusal(
                f"It has {model.name} {model.library}, and the server another version. Install the same."
            )
        self._extra, self._policy = read_metric(task.metric) if task.metric else None, policy
        tests, self._described = {OWN: fold.test} if fold.test else {}, described
        self._client = PooledSteps(model, {OWN: rows}, tests, self._extra, policy.min_label_rows)

    def do(self, task: StackTask, stack: np.ndarray) -> dict[str, np.ndarray]:
        client, schema = self._client, self._client.model.schema
        if task.action == "train" and task.round == OVERVIEW:
            return client.model.client(self._described, self._policy.min_label_rows)(stack, OVERVIEW)
        if task.action == "train":
            return next(client.ask(stack, np.ones((len(stack), 1), bool), task.round))[2]
        with torch_threads(1):
            return score_stack(client, task, stack, schema, self._extra, self._policy)
