"""The MLflow server as `flce ui` runs it: its own UI, with flce's pages in the whole window.

MLflow shows an HTML file in a small frame, in which no link works. A link that asks for the full page is
therefore sent to `/flce-page`.

Once a saved view is open, MLflow writes its filter and order into the address. It then ignores the view
whenever it finds them there. So a script takes them out again before MLflow reads the address.
"""

import sys
from contextlib import closing
from pathlib import Path

from flask import Response, request
from markupsafe import Markup
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app
from mlflow.server.handlers import get_artifact_handler

from flce.tracking.views import FULL_PAGE, VIEW_PREFIX

__all__ = ["app"]

# This server has no accounts. MLflow would try to import them for each search, in a thread, and its assistant
# fails with a traceback whenever it meets the half-imported module.
sys.modules["mlflow.server.auth"] = None  # type: ignore[assignment]

SCRIPT = f"""<script>
// A fresh browser would get the GenAI pages, and an assistant that takes a third of the window.
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] ??= "true";
function readAddress() {{
  const [page, query] = location.hash.split("?"), parameters = new URLSearchParams(query);
  const [, experiment, run_id, path] = page.match("/experiments/(.+?)/runs/(.+?)/artifacts/(.+)") ?? [];
  if (path && parameters.has("{FULL_PAGE}"))
    location.replace("flce-page?" + new URLSearchParams({{experiment, run_id, path}}));
  if (!parameters.get("viewStateShareKey")?.startsWith("{VIEW_PREFIX}")) return;
  for (const name of ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter",
                      "modelVersionFilter", "datasetsFilter"]) parameters.delete(name);
  history.replaceState(history.state, "", page + "?" + parameters);
}}
readAddress();
addEventListener("popstate", readAddress);
</script>"""
WAY_BACK = Markup(
    '<nav style="float: right; font-size: .85rem">'
    '<a href="./#/experiments/{}/runs/{}?workflowType=machine_learning">This run in MLflow</a></nav>'
)
# Anybody who can write to the store can log a file. It gets no more than flce's own pages need.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; form-action 'none'; base-uri 'none'"


def _full_page() -> Response:
    file: Response = get_artifact_handler()  # It reads `run_id` and `path` from the request.
    if file.status_code != 200:
        return file
    with closing(file):
        page = b"".join(file.iter_encoded()).decode(errors="replace")
    way_back = WAY_BACK.format(request.args.get("experiment"), request.args.get("run_id"))
    page = page.replace("<body>", f"<body>{way_back}", 1)
    return Response(page, mimetype="text/html", headers={"Content-Security-Policy": POLICY})


def _own_page() -> Response | None:
    if request.path == "/flce-page":
        return _full_page()
    if request.path != "/":
        return None
    page = Path(str(pages.static_folder), "index.html").read_text("utf-8")
    return Response(page.replace("<head>", f"<head>{SCRIPT}", 1), mimetype="text/html")


pages.before_request(_own_page)
