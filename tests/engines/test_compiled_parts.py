"""The compiled engine's arithmetic, threads and cache of machine code."""

import logging
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from flce.engines.compiled import activations, jit
from flce.engines.compiled.engine import CompiledEngine
from flce.engines.compiled.schedule import cut_pieces, number_updates
from flce.engines.compiled.threads import share_out
from flce.engines.compiled.vectors import STRIP, address, load_strip, store
from tests.engines.jobs import job_for


@pytest.mark.parametrize(
    ("name", "exact", "inputs"),
    [
        ("exp", np.exp, np.linspace(-200, 0, 4095)),
        ("log", np.log, np.geomspace(1, 1e6, 4095)),
        ("sigmoid", special.expit, np.linspace(-100, 100, 4095)),
        ("softplus", lambda x: np.logaddexp(0, x), np.linspace(-100, 100, 4095)),
    ],
)
def test_elementary_functions_are_accurate_and_keep_nan(name, exact, inputs):
    function = getattr(activations, name)

    @numba.njit
    def apply(values):
        for i in range(0, len(values), STRIP):
            store(address(values) + i, function(load_strip(address(values) + i)))

    values = np.append(inputs, np.nan).astype(np.float32)
    expected = exact(values[:-1].astype(np.float64))
    apply(values)
    np.testing.assert_allclose(values[:-1], expected, rtol=4e-7, atol=1e-37)
    assert np.isnan(values[-1])


@given(
    costs=st.lists(st.integers(1, 1000), min_size=1, max_size=6),
    coalitions=st.integers(1, 100),
    lanes=st.sampled_from([1, 4, 16]),
    threads=st.integers(1, 5),
)
def test_pieces_hold_every_member_once(costs, coalitions, lanes, threads):
    members = np.random.default_rng(0).random((coalitions, len(costs))) < 0.5
    rows = number_updates(members, compact=True)
    pieces = cut_pieces(members, rows, costs, lanes=lanes, most_blocks=3, threads=threads)
    found = sorted(
        (row, k, p.client) for p in pieces for k, row in zip(p.coalitions, p.destinations, strict=True)
    )
    assert found == [(row, *member) for row, member in enumerate(np.argwhere(members).tolist())]
    assert all(0 < len(piece.coalitions) <= 3 * lanes for piece in pieces)


def test_one_large_client_is_shared_among_the_threads():
    members = np.ones((64, 1), dtype=bool)
    pieces = cut_pieces(members, number_updates(members, True), [100], lanes=8, most_blocks=99, threads=2)
    assert [len(piece.coalitions) for piece in pieces] == [32, 16, 8, 8]


def flushes_denormals():
    return sys.float_info.min / 2 == 0


def run_on_two_threads(function):
    barrier, results = threading.Barrier(2, timeout=30), []

    def task(_):
        barrier.wait()
        results.append(function())

    share_out(task, range(2), 2)
    return results


def test_every_thread_flushes_denormals_and_the_caller_is_left_as_it_was():
    assert run_on_two_threads(flushes_denormals) == [True, True]
    assert not flushes_denormals()


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_any_thread_reaches_the_caller(in_caller):
    caller = threading.current_thread()

    def fail():
        if (threading.current_thread() is caller) == in_caller:
            raise MemoryError

    with pytest.raises(MemoryError):
        run_on_two_threads(fail)
    assert not flushes_denormals()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_threads_too():
    run_on_two_threads(int)
    child = multiprocessing.get_context("fork").Process(target=run_on_two_threads, args=[int])
    child.start()
    child.join()
    assert child.exitcode == 0


def test_warming_up_again_says_nothing(caplog):
    CompiledEngine.warm_up(job_for())
    caplog.clear()
    with caplog.at_level(logging.INFO, "flce"):
        CompiledEngine.warm_up(job_for(hidden=40))
    assert not caplog.records


@pytest.fixture
def miniature(tmp_path):
    """A package with `jit.py` and a kernel that calls into another file, and a function that runs it."""
    package = tmp_path / "miniature"
    package.mkdir()
    shutil.copy(jit.__file__, package)
    (package / "callee.py").write_text("from .jit import routine\n@routine\ndef answer(): return 1\n")
    (package / "caller.py").write_text(
        "import logging\n"
        "from .callee import answer\n"
        "from .jit import announce_compilation, kernel\n"
        "logging.basicConfig(level='INFO')\n"
        "@kernel\n"
        "def ask(): return answer()\n"
        "with announce_compilation(): print(ask())\n"
    )

    def run(home):
        environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
        environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
        command = [sys.executable, "-B", "-m", "miniature.caller"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
        return int(done.stdout), done.stderr.count("Compiling")

    return package, run


@pytest.mark.skipif(sys.platform == "win32", reason="moves the user's cache through HOME")
@pytest.mark.slow
def test_code_is_compiled_once_and_again_when_any_source_changes(miniature, tmp_path):
    package, run = miniature
    assert [run(tmp_path), run(tmp_path)] == [(1, 1), (1, 0)]
    callee = package / "callee.py"
    callee.write_text(callee.read_text().replace("1", "2"))
    assert run(tmp_path) == (2, 1)
    assert not list(package.rglob("*.nb?"))


@pytest.mark.skipif(sys.platform == "win32", reason="moves the user's cache through HOME")
@pytest.mark.slow
def test_kernels_run_when_no_folder_is_writable(miniature):
    package, run = miniature
    blocked = Path(package, "__pycache__")
    blocked.touch()  # A file in a folder's place stops even root.
    assert run(blocked) == (1, 1)
