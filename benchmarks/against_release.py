"""Exact Shapley's time here and in an earlier commit, measured in turns. Run it in a git checkout.

python -m benchmarks.against_release [CASE ...] [--commit 6717c59] [--threads 1] [--cache] [--cpu-time]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PAPER = {"clients": 8, "partition": "label"}
CONVENTIONS = {"checkpoint": "best", "empty": "zero", "utility": "accuracy"}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any], float]] = {
    **{name: ({"name": name, **PAPER}, CONVENTIONS, 1) for name in ("tictactoe", "adult", "bank", "dota2")},
    "stack-adult": ({"name": "adult", **PAPER}, {"model": "stack", "rounds": 3, **CONVENTIONS}, 3),
    "stack-wine": ({"name": "wine", **PAPER}, {"model": "stack", "rounds": 5}, 3),
    "cnn": ({"name": "mnist", "clients": 5, "max_rows": 6_000}, {"rounds": 3}, 2),
    "heart-folds": ({"name": "heart", "folds": 5}, {"repeats": 20}, 3),
}
"""The data, the settings, and the least gain over the release.

6717c59 has no folds, so `heart-folds` needs `--commit 8760ba9`.
"""


def stack(n_features: int, n_outputs: int) -> Any:
    from torch import nn

    layers = nn.Linear(n_features, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, n_outputs)
    return nn.Sequential(*layers)


def serve() -> None:
    """Answer each line of standard input with a valuation's times, by whichever flce is on the path."""
    import flce

    loaded: dict[str, Any] = {}
    for line in sys.stdin:
        case, further = json.loads(line)
        data, settings, _ = CASES[case]
        settings = settings | further | {"method": "shapley", "device": "cpu"}
        settings |= {"model": stack} if "model" in settings else {}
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
    parser.add_argument("cases", nargs="*", default=list(CASES)[:-1], help=", ".join(CASES))
    parser.add_argument("--commit", default="6717c59")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--cache", action="store_true", help="write to an empty cache, as a first run does")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    given, is_met = parser.parse_args(), True
    clock = "cpu" if given.cpu_time else "wall"
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", given.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with start(Path(folder)) as earlier, start(ROOT) as current:
            print(
                "| Case | Earlier | Here | Gain | Largest change in a contribution |\n|---|---|---|---|---|"
            )
            for case in given.cases:
                both = {"threads": given.threads, "cache": given.cache}
                # Only a single seed on one hold-out is the same work with and without a plan.
                unplanned = {} if "repeats" in CASES[case][1] else {"precision": "off"}
                runs = [
                    [ask(earlier, case, both), ask(current, case, both | unplanned)]
                    for _ in range(given.passes)
                ]
                before, after = (statistics.median(run[side][clock] for run in runs) for side in (0, 1))
                gain = statistics.median(old[clock] / new[clock] for old, new in runs)
                change = max(abs(a - b) for a, b in zip(*(side["values"] for side in runs[0]), strict=True))
                print(f"| {case} | {before:.2f} s | {after:.2f} s | {gain:.2f}× | {change:.1g} |", flush=True)
                is_met &= gain >= CASES[case][2]
    sys.exit(not is_met)


if __name__ == "__main__":
    main()
