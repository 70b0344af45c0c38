"""Each fault ends in a resumed run or an error that names the client, and never in a wrong score."""

import os
import signal
import threading
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import flce
from flce.core.lockstep import Lockstep
from flce.live.connect import connect
from flce.live.protocol import messages
from flce.live.protocol.messages import Reply, pack, unpack
from flce.live.protocol.transport import NoReply
from tests.live.sites import make_site, meet, write_files

QUICK = {"rounds": 4, "repeats": 2, "utility": "log-loss", "threads": 1}


def in_round(number, change):
    """Return a meddler that changes what south replies in one round."""

    def meddle(node, request, reply):
        return change(reply) if node == "south" and f'"round": {number},'.encode() in request else None

    return meddle


def with_arrays(change):
    def changed(reply):
        header, arrays = unpack(reply)
        return pack(Reply.model_validate(header), {name: change(array) for name, array in arrays.items()})

    return changed


@pytest.fixture
def files():
    return write_files()


@cache
def without_faults(*files):
    return flce.estimate(meet(files), **QUICK, cache=False).contributions


@pytest.fixture
def expected(files):
    """Every test writes the same files, so the first one's figures serve all."""
    return without_faults(*files)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda reply: NoReply("did not answer within 1 s"), "did not answer within 1 s, 3 times"),
        (lambda reply: reply[:-5], "not a message of flce"),
        (lambda reply: b"\x80\x04}.", "not a message of flce"),
        (lambda reply: reply + bytes(2**25), "where at most"),
        (lambda reply: pack(Reply.model_validate(unpack(reply)[0])), "updates are missing"),
        (with_arrays(lambda array: array[1:]), "belongs"),
        (with_arrays(lambda array: array.astype(np.float64)), "float64"),
        (with_arrays(lambda array: array * np.nan), "not finite in round 3"),
    ],
)
def test_a_bad_reply_names_its_client_and_nothing_is_cached(change, problem, files, expected, monkeypatch):
    monkeypatch.setattr("flce.live.server.connection.JOURNAL_SECONDS", 0)
    threads = threading.active_count()
    with pytest.raises(flce.InputError, match=f"Client 'south'.*{problem}"):
        flce.estimate(meet(files, meddle=in_round(3, change)), **QUICK)
    again = flce.estimate(meet(files), **QUICK)
    assert (again.trained, again.contributions) == (14, expected)
    assert threading.active_count() <= threads + 1


def test_counts_that_do_not_add_up_are_refused(files):
    change = with_arrays(lambda array: array * 2 if array.dtype.kind in "iu" and array.ndim > 1 else array)
    live = meet(files, meddle=lambda node, request, reply: change(reply) if node == "south" else None)
    with pytest.raises(flce.InputError, match=r"Client 'south'.*do not add up"):
        flce.estimate(live, **QUICK)


def test_a_restarted_client_goes_on_unless_its_rows_have_changed(files, expected, caplog):
    def after_a_restart():
        def restart(reply):
            transport.meddle, transport.sites["south"] = None, make_site(restarted_with)
            return NoReply("has left")

        transport = (live := meet(files, meddle=in_round(3, restart))).connection.transport
        return flce.estimate(live, **QUICK, cache=False).contributions

    restarted_with = files[1]
    assert after_a_restart() == expected
    assert "Client 'south' has left. Asking it again." in caplog.text
    (restarted_with := Path("edited.csv")).write_text(files[1].read_text().replace("ill", "well", 3))
    with pytest.raises(flce.InputError, match="Client 'south' has changed"):
        after_a_restart()


def test_a_stopped_server_resumes_at_its_last_exchange(files, expected, monkeypatch):
    def stop(reply):
        raise KeyboardInterrupt

    monkeypatch.setattr("flce.live.server.connection.JOURNAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt), meet(files, meddle=in_round(4, stop)) as live:
        flce.estimate(live, **QUICK)
    kept = [path for path in Path("cache/replies").rglob("*") if path.is_file()]
    assert kept and not any(b"updates" in path.read_bytes() or path.stat().st_mode & 0o077 for path in kept)
    with meet(files) as live:
        valuation = flce.estimate(live, **QUICK)
    assert valuation.contributions == expected
    assert valuation.traffic["exchanges"] == 2 + 1 + 1  # Meeting again, the last round, and scoring.
    assert not list(Path("cache/replies").rglob("*"))


def test_other_columns_and_another_version_are_named(files):
    older = messages.own_version().encode()
    with pytest.raises(flce.InputError, match="Client 'north' has flce x"):
        meet(files, meddle=lambda node, request, reply: reply.replace(older, b"x" * len(older)))
    files[2].write_text(files[2].read_text().replace("age", "years", 1))
    with pytest.raises(flce.InputError, match=r"(?s)'east'.*'age'|'age'.*'east'"):
        meet(files)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.slow
def test_a_local_process_that_dies_or_hangs_is_started_again(signal_number, files, expected, caplog):
    with connect(files, target="y", threads=1, site_options={"min_label_rows": 1}) as live:
        flce.estimate(live, rounds=1, threads=1)
        transport = live.connection.transport
        os.kill(transport._running["south"][0].pid, signal_number)
        exchange, waits = transport.exchange, iter([0.5])
        transport.exchange = lambda requests, timeout, most: exchange(requests, next(waits, timeout), most)
        assert flce.estimate(live, **QUICK).contributions == expected
        processes = [process for process, _ in transport._running.values()]
    assert "Client 'south'" in caplog.text
    assert not any(process.is_alive() for process in processes)


def test_nested_tasks_share_their_questions_and_one_failure_ends_them_all():
    batches = []
    steps = Lockstep(lambda questions: batches.append(sorted(questions)) or [2 * q for q in questions])

    def inner():
        return steps.together([lambda: steps.ask(2), lambda: steps.ask(steps.ask(3))])

    assert steps.together([lambda: steps.ask(1), inner, lambda: steps.together([])]) == [2, [4, 12], []]
    assert batches == [[1, 2, 3], [6]]

    def for_ever():
        while True:
            steps.ask(0)

    with pytest.raises(ZeroDivisionError):
        steps.together([for_ever, lambda: steps.together([for_ever, lambda: 1 / steps.ask(0)])])
    assert steps.together([lambda: steps.ask(5)]) == [10]

    def forgiving():
        with pytest.raises(ZeroDivisionError):
            steps.together([for_ever, lambda: 1 / steps.ask(0)])
        return steps.ask(7)

    assert steps.together([forgiving, lambda: steps.ask(steps.ask(steps.ask(1)))]) == [14, 8]
