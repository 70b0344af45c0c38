"""Write three clients' folders of images and a test set, from scikit-learn's digits (by E. Alpaydin).

One client labels at random.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

digits, rng = load_digits(n_class=4), np.random.default_rng(0)
for number, row in enumerate(rng.permutation(len(digits.images))[:160]):
    owner = ["north", "south", "careless", "test"][number % 4]
    label = rng.integers(4) if owner == "careless" else digits.target[row]
    Path(f"{owner}/{label}").mkdir(parents=True, exist_ok=True)
    Image.fromarray((15 * digits.images[row]).astype(np.uint8)).save(f"{owner}/{label}/{number}.png")
