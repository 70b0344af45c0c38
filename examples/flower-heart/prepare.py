"""Write each hospital's rows, and the server's test set, to data/.

The data are the UCI Heart Disease set (A. Janosi, W. Steinbrunn, M. Pfisterer, R. Detrano; CC BY 4.0).
"""

from pathlib import Path

import numpy as np

import flce

federation = flce.load_dataset("heart")
Path("data").mkdir(exist_ok=True)
for name, samples in {**federation.clients, "test": federation.test}.items():
    np.savez(f"data/{name}.npz", features=samples.features, targets=samples.targets)
    print(f"data/{name}.npz: {len(samples)} rows")
