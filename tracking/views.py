"""A saved view that opens the MLflow UI on one comparison.

The format is MLflow's own and may change, so a test opens the link in a browser.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote, urlencode

from flce.tracking.runs import Run


@dataclass(frozen=True)
class Chart:
    kind: Literal["BAR", "LINE", "SCATTER"]
    metric: str
    against: str = ""
    """A scatter chart's horizontal metric."""


def save_view(run: Run, name: str, columns: Sequence[str], charts: Sequence[Chart]) -> str | None:
    """Save a view of a run's children, sorted by the first of the metrics in `columns`, and return its link.

    A filter or an order in the link would switch the view off, so the plain sorted table, which works
    whatever the format, has a link of its own in a tag.
    """
    if run.store is None or run.id is None:
        return None
    plain = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{run.id}'",
        "orderByKey": f"metrics.`{columns[0]}`",
    }
    state = {
        **plain,
        "orderByAsc": False,
        "runsHiddenMode": "SHOW_ALL",
        "selectedColumns": [f"metrics.`{column}`" for column in columns],
        "compareRunSections": [
            {"uuid": "flce", "name": name, "display": True, "isReordered": True, "columns": 2}
        ],
        "compareRunCharts": [_card(chart, f"flce-{i}") for i, chart in enumerate(charts)],
        "isAccordionReordered": True,
    }
    key = f"flce-{run.id}"
    view = {
        "name": name,
        "createdAt": round(time.time() * 1000),
        "state": json.dumps(state, separators=(",", ":")),
    }
    run.store.call("set_experiment_tag", run.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    page = f"{run.store.ui}/#/experiments/{run.experiment_id}/runs?workflowType=machine_learning"
    run.tags({"flce.sorted_table": f"{page}&{urlencode(plain, quote_via=quote)}&orderByAsc=false"})
    return f"{page}&viewStateShareKey={key}&compareRunsMode=CHART"


def _card(chart: Chart, uuid: str) -> dict[str, Any]:
    card = {"uuid": uuid, "type": chart.kind, "metricSectionId": "flce"}
    if chart.kind == "SCATTER":
        axes = {"xaxis": chart.against, "yaxis": chart.metric}
        return {**card, **{axis: {"key": key, "type": "METRIC"} for axis, key in axes.items()}}
    if chart.kind == "LINE":
        return {
            **card,
            "metricKey": chart.metric,
            "xAxisKey": "step",
            "scaleType": "linear",
            "lineSmoothness": 0,
        }
    return {**card, "metricKey": chart.metric}
