"""Measure the engines' speed and memory on the CPU, and print Markdown tables.

    python -m benchmarks.speed [PART ...] [--datasets NAME ...] [--engines NAME ...] [--cpu-time]

Targets are ratios of times from the same run. The exit status is 1 if any is missed. Other work on the
machine distorts the ratios, above all those of two threads to one: on a busy machine, use --cpu-time.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Iterable, Sequence

from benchmarks.speed import cases
from benchmarks.speed.cases import PLAIN, Data, Timing, in_fresh_process
from benchmarks.speed.peak import peak_rate

TITLES = {"tictactoe": "Tic-Tac-Toe", "adult": "Adult", "bank": "Bank", "dota2": "Dota2"}
SPEED_UP = {
    "compiled": {"tictactoe": 600, "adult": 150, "bank": 200, "dota2": 100},
    "batched": {"tictactoe": 100, "adult": 20},
}
SECOND_THREAD = {"tictactoe": 1.5, "adult": 1.7, "bank": 1.7, "dota2": 1.7}
MOST_GIGABYTES = 2
TRAININGS = 128
"""Each of 8 clients is in 128 coalitions, so all 255 take as many steps as 128 grand coalitions."""


class Benchmark:
    """Each public method is a part, and prints a table."""

    def __init__(self, datasets: Sequence[str], engines: Sequence[str], threads: Sequence[int]) -> None:
        self.datasets, self.engines, self.threads = datasets, engines, threads
        self.missed = False

    def main(self) -> None:
        """Exact Shapley for 8 clients: every engine against the plain loop."""
        peak = {threads: peak_rate(threads) for threads in self.threads}
        rates = (f"{rate / 1e9:.0f} GFLOP/s on {threads}" for threads, rate in peak.items())
        print(f"Peak arithmetic rate by threads: {', '.join(rates)}.\n")
        self._by_dataset(self._compare_engines(name, peak[1]) for name in self.datasets)

    def few(self) -> None:
        """One coalition, as in a tuning trial, and leave-one-out (8 trainings a client), on one thread."""
        columns = []
        for name in self.datasets:
            one = in_fresh_process(cases.time_grand_coalition, Data(name), "compiled")
            nine = in_fresh_process(cases.time_valuation, Data(name), "compiled", [PLAIN, 1], "leave-one-out")
            columns.append(
                {
                    "One coalition": f"{_time(one.seconds(1))}, {one.ratio(PLAIN, 1):.0f}×",
                    "Leave-one-out": f"{_time(nine.seconds(1))}, {8 * nine.ratio(PLAIN, 1):.0f}×",
                }
            )
        self._by_dataset(columns)

    def profile(self) -> None:
        """Where exact Shapley's time goes on the compiled engine, on one thread."""
        columns = []
        for name in self.datasets:
            shares = in_fresh_process(cases.profile_valuation, Data(name))
            shares["Python, Lightning and the rest"] = 1 - sum(shares.values())
            columns.append({part: f"{share:.0%}" for part, share in shares.items()})
        self._by_dataset(columns)

    def clients(self) -> None:
        """Exact Shapley for 8 and 14 clients on Dota2."""
        rows, per_member = [], {}
        for n in 8, 14:
            timing = in_fresh_process(cases.time_valuation, Data("dota2", n), "compiled", self.threads[-1:])
            seconds = timing.seconds(self.threads[-1])
            per_member[n] = seconds / (n * 2 ** (n - 1))
            verdict = self._verdict(per_member[n] <= per_member[8], "no more than for 8") if n > 8 else ""
            per_pass = f"{1e3 * n * per_member[n]:.2f} ms"
            member = f"{1e3 * per_member[n]:.2f} ms{verdict}"
            rows.append([str(n), f"{2**n - 1:,}", _time(seconds), member, per_pass, self._memory(timing)])
        _print_table(["Clients", "Coalitions", "Time", "Per member", "Per member × clients", "Memory"], rows)

    def rows(self) -> None:
        """Exact Shapley for 8 clients on larger tables."""
        once, tenfold, cards = (
            in_fresh_process(cases.time_valuation, data, "compiled", self.threads[-1:])
            for data in (Data("bank"), Data("bank", copies=10), Data("creditcard"))
        )
        threads = self.threads[-1]
        ratio = tenfold.seconds(threads) / once.seconds(threads)
        growth = f", {ratio:.1f} times as long{self._verdict(ratio <= 11, 'about 10, at most 11')}"
        rows = [
            ["Bank, 45,211 rows", _time(once.seconds(threads)), self._memory(once)],
            ["Bank, each row ten times", _time(tenfold.seconds(threads)) + growth, self._memory(tenfold)],
            [
                "Synthetic, of Credit-Card's shape: 568,630 × 29",
                _time(cards.seconds(threads)),
                self._memory(cards),
            ],
        ]
        _print_table(["Table", "Time", "Memory"], rows)

    def compilation(self) -> None:
        """The first run on a machine, and every later one."""
        with tempfile.TemporaryDirectory() as folder:
            (first, first_notes), (later, later_notes) = (
                in_fresh_process(cases.time_warm_up, Data("tictactoe"), NUMBA_CACHE_DIR=folder)
                for _ in range(2)
            )
        target = self._verdict(first < 30 and bool(first_notes) and not later_notes, "under 30 s, announced")
        _print_table(
            ["Compiling, in the first run", "Loading, in later runs"], [[_time(first) + target, _time(later)]]
        )

    def _compare_engines(self, name: str, peak: float) -> dict[str, str]:
        data, cells, plain = Data(name), {}, []
        accuracies: dict[str, float] = {}
        operations = in_fresh_process(cases.count_operations, data)
        for engine in self.engines:
            if engine == "reference":
                timing = in_fresh_process(cases.time_grand_coalition, data, engine, 0.1)
                seconds = _time(TRAININGS * timing.seconds(1))
                cells["`reference`, 1 thread"] = f"{seconds}, {timing.ratio(PLAIN, 1):.2f}×"
            else:
                timing = in_fresh_process(cases.time_valuation, data, engine, [PLAIN, *self.threads])
                speed_up = self._ratio(TRAININGS * timing.ratio(PLAIN, 1), SPEED_UP[engine].get(name))
                cells[f"`{engine}`, 1 thread"] = f"{_time(timing.seconds(1))}, {speed_up}"
                if 2 in self.threads:
                    gain = self._ratio(
                        timing.ratio(1, 2), SECOND_THREAD[name] if engine == "compiled" else None
                    )
                    cells[f"`{engine}`, 2 threads against 1"] = f"{_time(timing.seconds(2))}, {gain}"
                    gains = timing.ratios(1, 2)
                    cells[f"`{engine}`, range of that gain"] = f"{min(gains):.2f}× to {max(gains):.2f}×"
                cells[f"`{engine}`, share of one thread's peak"] = (
                    f"{operations / timing.seconds(1) / peak:.0%}"
                )
                accuracies |= {"plain": timing.grand_utility[PLAIN], engine: timing.grand_utility[1]}
            cells[f"`{engine}`, memory"] = self._memory(timing)
            plain += timing.runs[PLAIN]
        if accuracies:
            label = f"Accuracy of all clients: {', '.join(accuracies)}"
            cells[label] = ", ".join(f"{accuracy:.3f}" for accuracy in accuracies.values())
        return {"Plain loop, 1 thread": _time(TRAININGS * statistics.median(plain)), **cells}

    def _ratio(self, ratio: float, target: float | None) -> str:
        verdict = "" if target is None else self._verdict(ratio >= target, f"{target}×")
        return f"{ratio:,.{2 if ratio < 10 else 0}f}×{verdict}"

    def _memory(self, timing: Timing) -> str:
        return _gigabytes(timing) + self._verdict(
            timing.peak_bytes < MOST_GIGABYTES * 1e9, f"{MOST_GIGABYTES} GB"
        )

    def _verdict(self, met: bool, target: str) -> str:
        self.missed |= not met
        return f" ({target}: {'pass' if met else '**miss**'})"

    def _by_dataset(self, columns: Iterable[dict[str, str]]) -> None:
        columns = list(columns)
        rows = [[label, *(column[label] for column in columns)] for label in columns[0]]
        _print_table(["", *(TITLES[name] for name in self.datasets)], rows)


def _time(seconds: float) -> str:
    return f"{seconds:,.{0 if seconds >= 100 else 1 if seconds >= 10 else 2}f} s"


def _gigabytes(timing: Timing) -> str:
    return f"{timing.peak_bytes / 1e9:.2f} GB"


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in header, ["---"] * len(header), *rows:
        print(f"| {' | '.join(cells)} |")
    print(flush=True)


def main() -> None:
    parts = {name: method for name, method in vars(Benchmark).items() if not name.startswith("_")}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:12} {method.__doc__}" for name, method in parts.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    engines = ["reference", "batched", "compiled"]
    parser.add_argument("parts", nargs="*", default=["main"], metavar="PART")
    parser.add_argument("--datasets", nargs="+", default=list(TITLES), choices=TITLES)
    parser.add_argument("--engines", nargs="+", default=engines, choices=engines, help="for the main part")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, on one thread alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(parts)}")
    if arguments.cpu_time:
        os.environ[cases.CPU_TIME] = "1"
    benchmark = Benchmark(arguments.datasets, arguments.engines, [1] if arguments.cpu_time else [1, 2])
    for part in arguments.parts:
        print(f"{parts[part].__doc__}\n")
        parts[part](benchmark)
    sys.exit(benchmark.missed)


if __name__ == "__main__":
    main()
