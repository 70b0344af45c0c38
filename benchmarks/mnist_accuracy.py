"""Check that five clients under FedAvg take the small CNN past 97% on MNIST's official test set.

Run `python -m benchmarks.mnist_accuracy`. It uses the data set's defaults, and exits with 1 on a miss.
"""

import sys
import time

from flce.data.load.federation import load_dataset
from flce.settings import Settings
from flce.sources.open import open_source

TARGET = 0.97


def main() -> int:
    federation = load_dataset("mnist")
    source = open_source(federation, Settings(strategy="fedavg", cache=False, threads=1))
    started = time.process_time()
    curve = source.learning_curve()["accuracy"]
    print(federation, f"on the {source.engine} engine: {time.process_time() - started:.0f} CPU seconds")
    for number, accuracy in enumerate(curve):
        print(f"round {number}: {accuracy:.2%}")
    return int(curve[-1] <= TARGET)


if __name__ == "__main__":
    sys.exit(main())
