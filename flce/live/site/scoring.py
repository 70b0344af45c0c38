"""What a site tells of the models that it is asked to score, whatever their kind."""

from typing import Any

import numpy as np

from flce.data.schema import Schema
from flce.evaluators.stepwise.group import StepGroup
from flce.federated.client_group import ClientGroup
from flce.live.protocol.messages import StackTask
from flce.live.protocol.settings import SitePolicy
from flce.scoring.metrics.metric import Metric
from flce.scoring.sites.report import ReportForm, site_metrics

OWN = "site"
"""A site works as a group of one client, which has this name."""


def score_stack(
    client: ClientGroup | StepGroup,
    task: StackTask,
    models: Any,
    schema: Schema,
    extra: Metric | None,
    policy: SitePolicy,
) -> dict[str, np.ndarray]:
    """Do any task but training. `models` are a tensor or an array, as the `client` takes them."""
    if task.action == "order-training":
        if not policy.label_counts or schema.task != "binary":
            return {"orders": np.full((len(models), 2), np.nan)}
        return {"orders": np.concatenate([client.order_training_rows(model) for model in models])}
    if task.action == "order-test":
        return {"orders": client.order_test_rows(models)[OWN]}
    form = ReportForm(schema, site_metrics(schema, extra), task.in_detail, task.sums)
    return client.reports(models, form)[OWN]
