"""Small synthetic federations with a signal that an MLP learns in a few rounds."""

import numpy as np

from flce.data.federation import Federation, Samples


def make_federation(task="binary", sizes=(40, 25, 10), *, numbers=4, categories=0, test_rows=60, seed=0):
    """Draw `numbers` Gaussian features and `categories` one-hot columns of five levels each."""
    rng = np.random.default_rng(seed)
    classes = {"binary": ("no", "yes"), "multiclass": ("a", "b", "c"), "regression": ()}[task]
    truth = rng.normal(size=(numbers + 5 * categories, max(1, len(classes))))

    def draw(rows):
        one_hot = np.eye(5)[rng.integers(5, size=(rows, categories))].reshape(rows, -1)
        features = np.hstack([rng.normal(size=(rows, numbers)), one_hot]).astype(np.float32)
        signal = features @ truth + 0.3 * rng.normal(size=(rows, truth.shape[1]))
        return Samples(features, signal.argmax(axis=1) if classes else signal[:, 0].astype(np.float32))

    return Federation({f"c{i}": draw(rows) for i, rows in enumerate(sizes)}, draw(test_rows), task, classes)
