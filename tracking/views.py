"""Links into the MLflow UI: to a page that a run holds, and to a saved table of a run's children.

The addresses and the saved view's format are MLflow's own and may change, so a test opens them in a browser.
"""

import json
import re
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from flce.tracking.runs import Run
from flce.tracking.store import Store

VIEW_PREFIX = "flce-"
PAGE_TAG = "flce.page"
FULL_PAGE = "fullPage"
"""With this in the link, `flce ui` gives a page the whole window. Other servers show it in a frame."""


def log_page(run: Run, name: str, html: str) -> str | None:
    """Log the page that shows a run best, and return its link."""
    with TemporaryDirectory() as folder:
        Path(folder, name).write_text(html, encoding="utf-8")
        run.artifacts(Path(folder))
    run.tags({PAGE_TAG: name})
    return page_link(run, name)


def page_link(run: Run, name: str) -> str | None:
    """Return the link that opens one of a run's HTML files."""
    return run.link and f"{run.link.replace('?', f'/artifacts/{name}?')}&{FULL_PAGE}=true"


def latest_link(store: Store) -> str | None:
    """Return the link to the latest result of any command, in any experiment."""
    experiments = [found.experiment_id for found in store.call("search_experiments") or ()]
    of_commands = "tags.`flce.kind` != '' AND tags.`mlflow.parentRunId` IS NULL"
    for found in store.call("search_runs", experiments, of_commands, max_results=50) or ():
        run = Run(store, found.info.experiment_id, found.info.run_id)
        if page := found.data.tags.get(PAGE_TAG):
            return page_link(run, page)
        if found.info.status == "FINISHED":
            return run.link
    return None


def save_view(run: Run, name: str, columns: Sequence[str], *, ascending: bool) -> str | None:
    """Save a table of a run's children, sorted by the first of the metrics in `columns`. Return its link."""
    if run.store is None or run.id is None:
        return None
    state = {
        "searchFilter": f"tags.`mlflow.parentRunId` = '{run.id}'",
        "orderByKey": f"metrics.`{columns[0]}`",
        "orderByAsc": ascending,
        "runsHiddenMode": "SHOW_ALL",
        "selectedColumns": [*(f"metrics.`{column}`" for column in columns), "tags.`needs`"],
    }
    key = VIEW_PREFIX + run.id
    view = {"name": name, "createdAt": round(time.time() * 1000), "state": json.dumps(state)}
    run.store.call("set_experiment_tag", run.experiment_id, f"mlflow.sharedViewState.{key}", json.dumps(view))
    page = f"#/experiments/{run.experiment_id}/runs?workflowType=machine_learning"
    return f"{run.store.ui}/{page}&viewStateShareKey={key}"


def without_host(address: str | None) -> str:
    """Return a link as it is stored. The host and port may change."""
    return "#" + (address or "").partition("#")[2]


def link(text: str, address: str | None) -> str:
    """Return a link for a run's description."""
    return f"[{as_text(text)}]({without_host(address)})"


def as_text(text: str) -> str:
    """Keep users' text from being read as Markdown in a run's description."""
    return re.sub(r"[^\w ,.-]|_", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
