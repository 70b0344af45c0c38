"""Exact Shapley for 12 clients on Adult, on one and on two one-thread Dask workers on this machine."""

import time

import distributed

from benchmarks.fixed_work import load_dataset
from flce.evaluators.cluster.connection import connect
from flce.settings import Settings
from flce.valuing.runner import MethodRunner

CLIENTS = 12
TARGET = 1.6


def main() -> None:
    federation = load_dataset("adult", clients=CLIENTS, partition="label")
    passes = 2 ** (CLIENTS - 1) * federation.sizes.sum() * federation.defaults["rounds"]
    seconds, contributions = {}, {}
    for workers in (1, 2):
        with distributed.LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster:
            settings = Settings.parse({"scheduler": cluster.scheduler_address, "cache": False})
            # The workers import and compile first.
            MethodRunner(federation, settings.replace(rounds=1)).value("leave-one-out")
            started = time.perf_counter()
            contributions[workers] = MethodRunner(federation, settings).value("shapley").contributions
            seconds[workers] = time.perf_counter() - started
            connect(cluster.scheduler_address).close()

    print("| Workers | Seconds | Speed-up | Rows a second, per worker |\n|---|---|---|---|")
    for workers, taken in seconds.items():
        rate = passes / taken / workers / 1e6
        print(f"| {workers} | {taken:.1f} | {seconds[1] / taken:.2f}x | {rate:.1f} million |")
    print(f"\nTarget of {TARGET}x: {'met' if seconds[1] / seconds[2] >= TARGET else 'missed'}.")
    print(f"Equal contributions: {contributions[1] == contributions[2]}.")


if __name__ == "__main__":
    main()
