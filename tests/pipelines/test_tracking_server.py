"""Outages and denied access, against a stand-in for a tracking server."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from flce.core.errors import InputError
from flce.tracking import orphans
from flce.tracking.runs import start_run
from flce.tracking.store import ENVIRONMENT


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        server, sent = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = 503 if server.clock < server.down_until else 200
        status = next((code for part, code in server.refused.items() if part in self.path), status)
        if status == 200 and self.command == "POST":
            server.accepted.append(json.loads(sent))
        info = {"run_id": server.run_id, "experiment_id": "1", "artifact_uri": "mlflow-artifacts:/1"}
        known = {"run": {"info": info}, "experiment": {"experiment_id": "1", "lifecycle_stage": "active"}}
        body = json.dumps(known) if status == 200 else "<html>\nNo.</html>"
        if "get-by-name" in self.path and "new" in self.path:
            status, body = 404, '{"error_code": "RESOURCE_DOES_NOT_EXIST"}'
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Its clock counts the seconds that the client waits between retries, so no test really waits."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(clock=0, down_until=0, refused={}, accepted=[], run_id=uuid4().hex)

        def sleep(seconds):
            server.clock += seconds

        monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=sleep, time=time.time))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        for name in ENVIRONMENT:
            monkeypatch.delenv(name, raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def statuses(server):
    return [request["status"] for request in server.accepted if "status" in request]


@pytest.mark.parametrize("seconds", [6, 25])
def test_logging_outlasts_a_short_outage(server, seconds):
    server.down_until = seconds
    with start_run("run", "test") as run:
        server.down_until = server.clock + seconds
        run.metrics({"a": 1}, "score")
    assert [point["key"] for sent in server.accepted for point in sent.get("metrics", ())] == ["score/a"]
    assert (statuses(server), run.id) == (["FINISHED"], server.run_id)


def test_a_run_that_lost_a_part_in_a_long_outage_ends_as_failed(server):
    with start_run("run", "test") as run:
        server.down_until = 1_000
        run.metrics({"a": 1}, "score")
        server.down_until = 0
    assert (statuses(server), run.id) == (["FAILED"], None)


def test_a_lost_heartbeat_does_not_stop_the_logging(server, monkeypatch):
    beaten = threading.Semaphore(0)

    def fail(*_):
        beaten.release()
        raise ConnectionError

    monkeypatch.setattr(orphans, "HEARTBEAT_SECONDS", 0.01)
    monkeypatch.setattr("mlflow.MlflowClient.set_tag", fail)
    with start_run("run", "test"):
        assert beaten.acquire(timeout=10)
        assert beaten.acquire(timeout=10)
    assert statuses(server) == ["FINISHED"]


@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("refused", ["/", "get-by-name", "experiments/create", "runs/create"])
def test_denied_access_is_named_before_the_work(server, refused, status, caplog):
    server.refused = {refused: status}
    experiment = "new" if refused == "experiments/create" else None
    message = rf"denied \(HTTP {status}\).*MLFLOW_TRACKING_TOKEN.*--no-tracking"
    with pytest.raises(InputError, match=message), start_run("run", "test", experiment):
        pass
    assert "Going on" not in caplog.text


def test_denied_files_are_named_and_the_run_is_ended(server, caplog):
    Path("result.txt").touch()
    server.refused = {"mlflow-artifacts": 403}
    with start_run("run", "test") as run:
        run.artifacts(Path())
    assert "access was denied (HTTP 403)" in caplog.text
    assert statuses(server) == ["FAILED"]
