"""`flce join`, against a stand-in for Flower's connection."""

import json
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.live.flower import deliver, quick_flower  # noqa: F401  isort: skip

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.supercore.run import RunNotRunningException
from flwr.supernode import fleet_http_connection

from flce.live.protocol.messages import Request, pack, unpack
from flce.live.transports import flower_node as node
from flce.pipelines.cli import run
from flce.pipelines.deployment.joining import open_site
from tests.live.sites import write_files

JOIN = "join --data north.csv --superlink 127.0.0.1:9"


@pytest.fixture(autouse=True)
def attempts(isolated, monkeypatch):
    """Each attempt to connect takes an item: an error to fail with, or a list of errors for `receive`."""
    write_files()
    for name, key in (
        ("site", ec.generate_private_key(ec.SECP384R1())),
        ("ed", ed25519.Ed25519PrivateKey.generate()),
    ):
        form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        Path(f"{name}.key").write_bytes(key.private_bytes(*form))
    planned = []

    @contextmanager
    def connection(address, insecure, certificates, keys, max_wait_time):
        if isinstance(errors := planned.pop(0), Exception):
            try:
                raise errors
            except Exception:
                fleet_http_connection.flwr_exit(1, "As Flower's connection does.")

        def receive():
            raise errors.pop(0)

        with suppress(Exception):
            yield (5, receive, *[None] * 6)

    monkeypatch.setattr(fleet_http_connection, "http_request_response", connection)
    monkeypatch.setenv("FLWR_DISABLE_UPDATE_CHECK", "1")
    return planned


def status(code):
    request = httpx.Request("POST", "https://127.0.0.1:9")
    return httpx.HTTPStatusError("", request=request, response=httpx.Response(code, request=request))


def interrupt_after(error):
    """Flower interrupts its process while it handles the refusal of a node that was unregistered."""
    interrupt = KeyboardInterrupt()
    interrupt.__context__ = error
    return interrupt


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("join --data north.csv", "--superlink HOST:PORT"),
        ("join --superlink 127.0.0.1:9", "Name this site's file"),
        ("join --data north.csv --superlink https://127.0.0.1:9", "Write it as HOST:PORT"),
        ("join --data north.csv --superlink localhost", "Write it as HOST:PORT"),
        ("join --data lost.csv --superlink 127.0.0.1:9", "Cannot read --data lost.csv"),
        (f"{JOIN} --test .", "Cannot read --test"),
        (f"{JOIN} --log ./north.csv", "is this site's data"),
        (f"{JOIN} --log lost/sent.jsonl", "Name another file with --log"),
        (f"{JOIN} --insecure --private-key site.key", "Leave out --insecure"),
        (f"{JOIN} --private-key ed.key", "ssh-keygen -t ecdsa"),
        (f"{JOIN} --private-key north.csv", "ssh-keygen -t ecdsa"),
        (f"{JOIN} --root-certificates site.key", "holds no PEM certificate"),
        (f"{JOIN} --allow-model lost:Net", "Importing the model"),
        (f"{JOIN} --engine compild", "Did you mean 'compiled'"),
        (f"{JOIN} --noise 1", "Set --clip too"),
    ],
)
def test_bad_input_is_refused_before_connecting(flce_error, line, message):
    assert message in flce_error(line)


def test_a_site_gets_its_flags_and_logs_by_default():
    text = Path("north.csv").read_text().replace("ward", "salle privée")
    Path("north.csv").write_text(text, encoding="cp1252")
    site = open_site({"data": "north.csv", "encoding": "cp1252", "private": "dose", "max_passes": "7"})
    reply, _ = unpack(site.answer(pack(Request(kind="describe", table={"target": "y"}))))
    assert (reply["name"], reply["error"], reply["limits"]["passes_left"]) == ("north", None, 7)
    described = json.dumps(reply["description"], ensure_ascii=False)
    assert "salle privée" in described
    assert "dose" not in described
    assert json.loads(Path("north.sent.jsonl").read_text("utf-8"))["request"]["kind"] == "describe"


def test_it_outlasts_an_outage_its_own_stale_key_a_stopped_run_and_a_lost_connection(attempts, capsys):
    attempts += [httpx.ConnectError("refused"), status(503), status(412)]
    attempts += [[RunNotRunningException(), httpx.ReadError("reset")], [KeyboardInterrupt()]]
    assert run([*JOIN.split(), "--private-key", "site.key"]) == 130
    assert attempts == []
    screen = capsys.readouterr().err
    for line in (
        "cannot be reached",
        "refuses this key",
        "run was stopped",
        "Lost the SuperLink",
        "as node 5",
    ):
        assert line in screen


@pytest.mark.parametrize(
    ("flags", "errors", "message"),
    [
        ("", [httpx.ConnectError("[SSL: CERTIFICATE_VERIFY_FAILED]")], "operator's --root-certificates"),
        ("--private-key site.key", [[interrupt_after(status(401))]], "does not admit this site"),
        ("", [status(412)], "give this site's --private-key"),
        ("--private-key site.key", [status(412)] * 2, "have the operator register"),
    ],
)
def test_a_refusal_that_will_not_pass_ends_the_command(
    attempts, flce_error, monkeypatch, flags, errors, message
):
    monkeypatch.setattr(node, "LINGER_SECONDS", 0)
    attempts += errors
    assert message in flce_error(f"{JOIN} {flags}")


def test_another_apps_message_never_reaches_the_site():
    reply = deliver(Message(RecordDict({"arrays": ArrayRecord()}), 5, "train"), pytest.fail)
    assert "answers only flce" in reply.error.reason
