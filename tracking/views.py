"""A saved view that opens the MLflow UI on one comparison.

The format is MLflow's own and may change, so a test opens the link in a browser.
"""

import json
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote, urlencode

from flce.tracking.runs import Run

VIEW_PREFIX = "flce-"


@dataclass(frozen=True)
class Chart:
    kind: Literal["BAR", "LINE", "SCATTER"]
    metric: str
    against: str = ""
    """The horizontal metric of a scatter or a line chart."""


def save_view(
    run: Run, name: str, columns: Sequence[str], sections: Mapping[str, list[Chart]], *, ascending: bool
) -> str | None:
    """Save a view of a run's children, sorted by the first of the metrics in `columns`, and return its link.

    `sections` holds the charts by title. A filter or an order in the link would switch the view off, so the
    plain sorted table, which works whatever the format, has a link of its own. The run's page shows both.
    """
    if run.store is None or run.id is None:
        return None
    plain = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{run.id}'",
        "orderByKey": f"metrics.`{columns[0]}`",
    }
    state = {
        **plain,
        "orderByAsc": ascending,
        "runsHiddenMode": "SHOW_ALL",
        "selectedColumns": [*(f"metrics.`{column}`" for column in columns), "tags.`needs`"],
        "compareRunSections": [
            {"uuid": f"flce-{i}", "name": title, "display": True, "isReordered": True}
            | {"columns": 2, "cardHeight": 500}
            for i, title in enumerate(sections)
        ],
        "compareRunCharts": [
            _card(chart, f"flce-{i}", j)
            for i, charts in enumerate(sections.values())
            for j, chart in enumerate(charts)
        ],
        "isAccordionReordered": True,
    }
    key = VIEW_PREFIX + run.id
    saved = json.dumps(state, separators=(",", ":"))
    view = {"name": name, "createdAt": round(time.time() * 1000), "state": saved}
    run.store.call("set_experiment_tag", run.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    page = f"#/experiments/{run.experiment_id}/runs?workflowType=machine_learning"
    table = f"{page}&{urlencode(plain, quote_via=quote)}&orderByAsc={str(ascending).lower()}"
    charts = f"{page}&viewStateShareKey={key}&compareRunsMode=CHART"
    run.tags({"flce.sorted_table": f"{run.store.ui}/{table}"})
    run.describe([f"{link('Open the comparison', charts)}, or {link('its plain table', table)}."])
    return f"{run.store.ui}/{charts}"


def link(text: str, address: str) -> str:
    """Return a link for a run's description. It leaves out the host and port, which may change."""
    return f"[{as_text(text)}](#{address.partition('#')[2]})"


def as_text(text: str) -> str:
    """Keep users' text from being read as Markdown in a run's description."""
    return re.sub(r"[^\w ,.-]|_", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def _card(chart: Chart, section: str, number: int) -> dict[str, Any]:
    card = {"uuid": f"{section}-{number}", "type": chart.kind, "metricSectionId": section}
    if chart.kind == "SCATTER":
        axes = {"xaxis": chart.against, "yaxis": chart.metric}
        return {**card, **{axis: {"key": key, "type": "METRIC"} for axis, key in axes.items()}}
    if chart.kind == "LINE":
        return {
            **card,
            "metricKey": chart.metric,
            "xAxisKey": "metric",
            "selectedXAxisMetricKey": chart.against,
            "useGlobalXaxisKey": False,
            "scaleType": "linear",
            "lineSmoothness": 0,
        }
    return {**card, "metricKey": chart.metric}
