"""`flce serve` and `flce join` over TLS on 127.0.0.1, with each site in a thread."""

import asyncio
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pytest

pytest.importorskip("flwr", reason="needs the flower extra")

import httpx
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES

import flce
from flce.live.membership import keys
from flce.live.membership.addresses import parse_address
from flce.live.membership.consortium import Consortium
from flce.live.membership.invitation import ENROL, Invitation
from flce.live.protocol.transport import NoReply
from flce.live.site.site import Site
from flce.live.transports import flower_node, gate, served
from flce.live.transports.flower_node import Node
from flce.live.transports.flower_version import TESTED
from flce.pipelines.cli import run
from flce.pipelines.deployment.joining import run_site
from flce.pipelines.deployment.serving import invite
from tests.live.sites import meet, write_files

SITES = ("north", "south")


@pytest.fixture(autouse=True)
def address(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(flower_node, "REJOIN_SECONDS", 0.05)
    monkeypatch.setattr(flower_node, "LONGEST_PAUSE", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def invitation(site):
    return Invitation.read(Path(f"consortium/invitations/{site}.json"))


def node(site, key=None):
    return Node(invitation(site), keys.own_key(Path(f"{key or site}.pem")))


@contextmanager
def echoing(address, answer=lambda message: message[::-1], **options):
    """Yield the server's transport, to whose messages both sites reply."""
    invite({"site": SITES, "address": address, "target": "y", **options})
    over = threading.Event()
    with ThreadPoolExecutor() as threads:
        sites = [threads.submit(node(site).serve, answer, over.is_set) for site in SITES]
        try:
            yield (transport := served.ServedSites(Consortium(Path("consortium")), 30))
        finally:
            over.set()
            transport.close()
    assert [site.result() for site in sites] == [None, None]


def ask(transport, message=b"abc", timeout=30, most_bytes=100):
    return transport.exchange(dict.fromkeys(SITES, message), timeout, most_bytes)


@pytest.mark.slow
def test_one_command_each_pays_what_the_rehearsal_does_and_hands_out_the_statements(
    address, monkeypatch, keeping
):
    files, lock, answer = write_files(sizes={"north": 90, "south": 60}), threading.Lock(), Site.answer

    def in_turn(site, message):
        with lock:  # Sites in one process would share torch's random numbers.
            return answer(site, message)

    def join(site):
        while not Path(f"consortium/invitations/{site}.json").exists():
            time.sleep(0.05)
        given = {"invitation": f"consortium/invitations/{site}.json", "data": f"{site}.csv", "threads": 1}
        return run_site(given, ask=lambda *_: True)

    monkeypatch.setattr(Site, "answer", in_turn)
    line = f"serve --address {address} --site north --site south --target y --rounds 3 --lr 0.05 --threads 1"
    with ThreadPoolExecutor() as threads:
        screens = [threads.submit(join, site) for site in SITES]
        assert run(f"{line} --pot 100 --no-tracking --timeout 60".split()) == 0
    audit, valuation = (json.loads(Path(f"result/{n}.json").read_text()) for n in ("audit", "valuation"))
    assert audit["model"]["rows"] == {"north": 90, "south": 60} and Path("result/model/MLmodel").exists()
    rehearsal = meet(files, {site: {"min_label_rows": 5} for site in SITES})
    assert (
        valuation["contributions"] == flce.estimate(rehearsal, rounds=3, lr=0.05, cache=False).contributions
    )
    for site, other, screen in zip(SITES, SITES[::-1], screens, strict=True):
        (page,) = (path.read_text() for path in Path().glob(f"statement-{site}--{audit['issued']}--*.html"))
        assert audit["fingerprint"] in page and audit["fingerprint"] in screen.result()
        assert audit["payouts"][site] in page and other not in page
    with ThreadPoolExecutor() as threads:
        screens = [threads.submit(join, site) for site in SITES]
        assert run(["verify", "result", "--live", "flower", "--timeout", "60"]) == 0
    assert all("no statement" in screen.result() for screen in screens)
    private = [*Path("consortium").rglob("*"), *Path("data/flce/keys").iterdir(), Path("north.sent.jsonl")]
    assert not [path for path in private if path.stat().st_mode & 0o077]
    assert not [*Path("cache").rglob("replies/*")]
    assert b"PRIVATE" not in b"".join(path.read_bytes() for path in Path("consortium").rglob("*/*"))


def test_an_earlier_result_is_never_replaced_unasked(address, monkeypatch):
    Path("result").mkdir()
    monkeypatch.setattr("flce.pipelines.commands.serve.estimate_and_show", (given := {}).update)
    assert run(f"serve --address {address} --site north --site south --target y".split()) == 0
    assert given["output"] == "result-2"


def test_a_server_that_fails_exits_with_its_cause(address, flce_error):
    line = f"serve --address {address} --site north --site south --target y --no-tracking"
    assert "north, south did not join within 0.1 s" in flce_error(f"{line} --timeout 0.1")
    with socket.create_server(parse_address(address)):
        assert "Cannot listen" in flce_error(line)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--site ../up", "Bad --site"),
        ("--site NORTH", "Two sites are named"),
        ("--method shapely", "Did you mean 'shapley'"),
        ("--owner acme=north,west", "west"),
        ("--test absent.csv", "no --test file"),
        ("--certificate absent.pem", "together"),
        ("--consortium .", "holds other files"),
    ],
)
def test_a_mistake_is_refused_before_anyone_is_invited(options, message, address, flce_error):
    Path("notes.txt").touch()
    assert message in flce_error(f"serve --address {address} --site north --site south --target y {options}")
    assert not list(Path().rglob("invitations"))


def test_the_port_offers_only_what_sites_need_and_only_to_them(address):
    with (
        echoing(address) as transport,
        httpx.Client(verify=keys.trusting(invitation("north").certificates)) as web,
    ):
        own = {gate.FLEET_HTTP_PUBLIC_KEY_HEADER: next(iter(transport._gate._sites))}
        own["content-type"] = "application/protobuf"

        def status(path, method="POST", content=b"\x78\x01", headers=own):
            return web.request(
                method, f"https://{address}{path}", content=content, headers=headers
            ).status_code

        all_of_flower = {path for _, path in PROTOBUF_REQUEST_TYPES} | {"/docs", "/health", "/openapi.json"}
        assert "/v1/control/start-run" in all_of_flower and all_of_flower > gate.PATHS
        closed = [*all_of_flower - gate.PATHS, "/v1/fleet/%2e%2e/control/start-run", "/v1/fleet/pull-object/"]
        assert {status(path, method) for path in closed for method in ("POST", "GET")} == {404}
        # A site's public key is not enough without its signature.
        assert {status(path, headers=headers) for path in gate.PATHS for headers in (own, {})} == {401}
        assert (
            status(ENROL, content=bytes(5_000))
            == status(gate.PUSHES[1], content=bytes(5_000), headers={})
            == 413
        )
        assert status(gate.PUSHES[1], content=iter([b"a"])) == 411
        assert status(ENROL) == 400
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert parse_address(address) in listening and ask(transport) == dict.fromkeys(SITES, b"cba")
    with pytest.raises(httpx.ConnectError):
        httpx.post(f"https://{address}{ENROL}")


def test_an_invitation_admits_one_key_under_its_own_name(address):
    def refusal(key, **changes):
        joining = Node(first["north"].model_copy(update=changes), keys.own_key(Path(f"{key}.pem")))
        with pytest.raises(flce.InputError) as refused:
            joining.serve(None, lambda: False)
        return str(refused.value)

    with echoing(address):
        first = {site: invitation(site) for site in SITES}
        assert "used with another key" in refusal("a thief")
        assert "does not admit" in refusal("north", site="south")
        strangers = keys.self_signed(keys.own_key(Path("other.pem")), parse_address(address)).decode()
        assert "certificate" in refusal("north", certificates=strangers)
    Path("consortium/sites/south.pub").unlink()
    Path("south.pem").unlink()
    with echoing(address) as transport:
        assert invitation("north").token == "" and invitation("south").token not in ("", first["south"].token)
        assert invitation("north").digest == first["north"].digest
        assert ask(transport) == dict.fromkeys(SITES, b"cba")


def test_large_messages_pass_and_an_overlong_reply_is_cut_off(address):
    large = bytes(range(251)) * 90_000
    with echoing(address) as transport:
        assert ask(transport, large, most_bytes=len(large)) == dict.fromkeys(SITES, large[::-1])
        assert not len(transport._link._state.object_store)
        assert ask(transport, large) == dict.fromkeys(SITES, NoReply.too_long(100))
        assert ask(transport) == dict.fromkeys(SITES, b"cba")


@pytest.mark.parametrize("offset", [-2, 2])
def test_a_sites_clock_may_be_wrong(offset, address, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=offset)

    monkeypatch.setattr(flower_node, "datetime", Clock)
    with echoing(address) as transport:
        assert ask(transport) == dict.fromkeys(SITES, b"cba")


@pytest.mark.parametrize("call", ["send-node-heartbeat", "pull-object", "push-object", "slow"])
def test_a_fault_or_a_slow_request_is_recovered_from(call, address, monkeypatch, caplog):
    seen, serve = [], gate.Gate.__call__

    async def faulty(self, scope, receive, send):
        if scope["path"].endswith(call.replace("slow", "pull-object")):
            seen.append(call)
            if len(seen) <= 2 and call == "slow":
                return await served_late(self, scope, receive, send)
            if len(seen) <= 2:
                return await gate.Response(status_code=500)(scope, receive, send)
        return await serve(self, scope, receive, send)

    async def served_late(*arguments):
        await asyncio.sleep(2)
        await serve(*arguments)

    caplog.set_level("INFO", "flce")
    monkeypatch.setattr(gate.Gate, "__call__", faulty)
    monkeypatch.setattr(flower_node, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(flower_node, "TIMEOUT", httpx.Timeout(1))
    with echoing(address) as transport:
        assert ask(transport) == dict.fromkeys(SITES, b"cba")
        deadline = time.monotonic() + 30
        while len(seen) <= 2 and time.monotonic() < deadline:
            time.sleep(0.05)
    assert len(seen) > 2
    assert (
        call == "send-node-heartbeat" or ("took over 1 s" if call == "slow" else "status 500") in caplog.text
    )


def test_a_site_that_is_killed_and_started_again_is_asked_again(address):
    invite({"site": SITES, "address": address, "target": "y"})
    over = threading.Event()

    def crash(message):
        raise MemoryError

    def live_twice(site):
        with pytest.raises(MemoryError):
            node(site).serve(crash, over.is_set)
        node(site).serve(bytes.upper, over.is_set)

    with ThreadPoolExecutor() as threads:
        lives = threads.map(live_twice, SITES)
        transport = served.ServedSites(Consortium(Path("consortium")), 30)
        replies = ask(transport)
        over.set()
        assert [*lives] == [None, None] and replies == dict.fromkeys(SITES, b"ABC")
        assert ask(transport, timeout=0.1) == dict.fromkeys(SITES, NoReply.late(0.1))
        transport.close()


def test_an_organisations_certificate_need_only_name_the_host(address, flce_error):
    named = address.replace("127.0.0.1", "localhost")
    key = keys.own_key(Path("ours.key"))
    Path("ours.pem").write_bytes(keys.self_signed(key, parse_address(named)) + Path("ours.key").read_bytes())
    with echoing(named, certificate="ours.pem", certificate_key="ours.key") as transport:
        assert ask(transport) == dict.fromkeys(SITES, b"cba")
    assert "PRIVATE" not in invitation("north").certificates
    line = "serve --site north --site south --target y --certificate ours.pem --certificate-key"
    assert "not valid for '127.0.0.1'" in flce_error(f"{line} ours.key --address {address}")
    assert "is not its key" in flce_error(f"{line} north.pem --address {named}")


def test_only_a_tested_flower_is_used(monkeypatch, flce_error):
    assert f"flwr=={TESTED[0]}" in (Path(__file__).parents[2] / "pyproject.toml").read_text()
    monkeypatch.setattr("flce.live.transports.flower_version.TESTED", ("0.1",))
    assert "needs Flower 0.1" in flce_error("join north.json --data north.csv")
