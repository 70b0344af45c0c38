"""The MLflow server as `flce ui` runs it: its own UI, in which a comparison's view survives Reload and Back.

Once a saved view is open, MLflow writes its filter and order into the address. It then ignores the view
whenever it finds them there. So a script takes them out again before MLflow reads the address.
"""

import sys
from pathlib import Path

from flask import Response, request
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app

from flce.tracking.views import VIEW_PREFIX

__all__ = ["app"]

# This server has no accounts. MLflow would try to import them for each search, in a thread, and its assistant
# fails with a traceback whenever it meets the half-imported module.
sys.modules["mlflow.server.auth"] = None  # type: ignore[assignment]

SCRIPT = f"""<script>
function keepView() {{
  const [page, query] = location.hash.split("?"), parameters = new URLSearchParams(query);
  if (!parameters.get("viewStateShareKey")?.startsWith("{VIEW_PREFIX}")) return;
  for (const name of ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter",
                      "modelVersionFilter", "datasetsFilter"]) parameters.delete(name);
  history.replaceState(history.state, "", page + "?" + parameters);
}}
keepView();
addEventListener("popstate", keepView);
</script>"""


def _first_page() -> Response | None:
    if request.path != "/":
        return None
    page = Path(str(pages.static_folder), "index.html").read_text("utf-8")
    return Response(page.replace("<head>", f"<head>{SCRIPT}", 1), mimetype="text/html")


pages.before_request(_first_page)
