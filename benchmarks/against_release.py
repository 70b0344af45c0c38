"""Exact Shapley's time here and in an earlier commit, measured in turns. Run it in a git checkout.

python -m benchmarks.against_release [CASE ...] [--commit HASH] [--threads 1] [--cache] [--cpu-time]
"""

import argparse
import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAPER = {"clients": 8, "partition": "label"}
CONVENTIONS = {"checkpoint": "best", "empty": "zero", "utility": "accuracy"}
BEFORE_KERNELS, RELEASE = "6717c59", "8760ba9"


class Case(NamedTuple):
    data: dict[str, Any]
    settings: dict[str, Any]
    """A `model` is a name in benchmarks/networks.py."""
    least_gain: float
    commit: str = BEFORE_KERNELS
    most_change: float = math.inf
    """The most by which a contribution may differ, where both versions do the same arithmetic."""


OWN = {"rounds": 3, "checkpoint": "last", "empty": "constant"}
RESIDUAL, TRANSFORMER = OWN | {"model": "Residual", "utility": "log-loss"}, OWN | {"model": "Transformer"}
ADULT, WINE = {"name": "adult", **PAPER}, {"name": "wine", **PAPER}
FEW_ADULTS, FEW_WINES = ADULT | {"max_rows": 6_000}, WINE | {"clients": 6, "max_rows": 1_000}
CASES = {
    **{n: Case({"name": n, **PAPER}, CONVENTIONS, 1) for n in ("tictactoe", "adult", "bank", "dota2")},
    "stack-adult": Case(ADULT, {"model": "stack", "rounds": 3, **CONVENTIONS}, 3),
    "stack-wine": Case(WINE, {"model": "stack", "rounds": 5}, 3),
    "cnn": Case({"name": "mnist", "clients": 5, "max_rows": 6_000}, {"rounds": 3}, 2),
    "heart-folds": Case({"name": "heart", "folds": 5}, {"repeats": 20}, 3, RELEASE),
    "residual": Case(FEW_ADULTS, RESIDUAL, 2, RELEASE, 1e-4),
    "residual-bank": Case(FEW_ADULTS | {"name": "bank", "max_rows": 3_000}, RESIDUAL, 2, RELEASE, 1e-4),
    "residual-few": Case(FEW_ADULTS | {"clients": 4}, RESIDUAL, 1, RELEASE, 1e-4),
    "transformer": Case(FEW_WINES, TRANSFORMER, 2, RELEASE, 1e-4),
    "transformer-no-dropout": Case(
        FEW_WINES | {"max_rows": 700}, TRANSFORMER | {"model_options": {"dropout": 0.0}}, 1, RELEASE, 1e-4
    ),
}


def serve() -> None:
    """Answer each line of standard input with a valuation's times, by whichever flce is on the path."""
    import flce

    # The package `benchmarks` may be the earlier commit's.
    networks = runpy.run_path(str(ROOT / "benchmarks" / "networks.py"))
    loaded: dict[str, Any] = {}
    for line in sys.stdin:
        case, further = json.loads(line)
        data, settings, *_ = CASES[case]
        further |= {"advice": False} if hasattr(flce, "summarize") else {}  # The releases give no advice.
        settings = settings | further | {"method": "shapley", "device": "cpu"}
        settings |= {"model": networks[settings["model"]]} if "model" in settings else {}
        if case not in loaded:
            loaded = {case: flce.load_dataset(**data)}
            brief: dict[str, Any] = settings | {"rounds": 1, "method": "individual", "cache": False}
            flce.estimate(loaded[case], **brief)  # Loads the engine.
        with tempfile.TemporaryDirectory() as os.environ["FLCE_CACHE_DIR"]:
            wall, cpu = time.perf_counter(), time.process_time()
            found = flce.estimate(loaded[case], **settings)
            times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
        print(json.dumps(times | {"values": list(found.contributions.values())}), flush=True)


def ask(server: "subprocess.Popen[str]", case: str, settings: dict[str, Any]) -> Any:
    assert server.stdin and server.stdout
    print(json.dumps([case, settings]), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def start(folder: Path) -> "subprocess.Popen[str]":
    program = f"import runpy; runpy.run_path({__file__!r})['serve']()"
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, "-c", program], cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}, **pipes
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--commit", help="by default, each case's own")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--cache", action="store_true", help="write to an empty cache, as a first run does")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    given, is_met = parser.parse_args(), True
    clock = "cpu" if given.cpu_time else "wall"
    with ExitStack() as running:

        @cache
        def earlier(commit: str) -> "subprocess.Popen[str]":
            folder = running.enter_context(tempfile.TemporaryDirectory())
            archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
            return running.enter_context(start(Path(folder)))

        current = running.enter_context(start(ROOT))
        print("| Case | Commit | Earlier | Here | Gain | Its range | Largest change in a contribution |")
        print("|---" * 7 + "|")
        for name in given.cases:
            case, both = CASES[name], {"threads": given.threads, "cache": given.cache}
            commit = given.commit or case.commit
            # Only a single seed on one hold-out is the same work with and without a plan.
            unplanned = {} if "repeats" in case.settings else {"precision": "off"}
            runs = [
                [ask(earlier(commit), name, both), ask(current, name, both | unplanned)]
                for _ in range(given.passes)
            ]
            before, after = (statistics.median(run[side][clock] for run in runs) for side in (0, 1))
            gains = [old[clock] / new[clock] for old, new in runs]
            gain = statistics.median(gains)
            change = max(abs(a - b) for a, b in zip(*(side["values"] for side in runs[0]), strict=True))
            print(
                f"| {name} | {commit} | {before:.2f} s | {after:.2f} s | {gain:.2f}× "
                f"| {min(gains):.2f} to {max(gains):.2f} | {change:.1g} |",
                flush=True,
            )
            is_met &= gain >= case.least_gain and change <= case.most_change
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
