"""Run ShaplEIG on a stored table, in a Python that has shapiq[shapleig] but not flce.

    python run_shapleig.py TABLE.npz BUDGET SEED   prints {"values": [client], "seconds": CPU time}

v(empty) is treated as in run_shapiq.py. The process is refitted on shapiq's schedule for large budgets, and
from the last fit, which takes a fraction of the time that its default does.
"""

import json
import sys
import time

import numpy as np
import torch
from shapiq.approximator import ShaplEIG


def main(path: str, budget: int, seed: int) -> None:
    torch.set_num_threads(1)
    utilities = np.load(path)["utilities"]
    n = len(utilities).bit_length() - 1
    bits = 2 ** np.arange(n)
    shift = utilities[bits].mean() - utilities[0]
    utilities[0] += shift
    utilities -= utilities[0]
    started = time.process_time()
    estimator = ShaplEIG(n, refit="decaying", warmstart=True, show_progress=False, random_state=seed)
    result = estimator.approximate(budget + 1, lambda members: utilities[members @ bits])
    values = [float(result[(i,)] + shift / n) for i in range(n)]
    print(json.dumps({"values": values, "seconds": time.process_time() - started}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
