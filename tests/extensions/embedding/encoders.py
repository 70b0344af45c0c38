"""Small texts and images to embed, and the size of the encoders that the tests make."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import flce
from flce.core.errors import InputError
from flce.extensions.embedding.model_files import find_encoder

transformers = pytest.importorskip("transformers")
sentence_transformers = pytest.importorskip("sentence_transformers")
Image = pytest.importorskip("PIL.Image")

WORDS = ["card", "lost", "stolen", "fee", "rate", "my", "the"]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


def messages(seed, rows=20):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 20))) for _ in range(rows)]
    return pd.DataFrame({"message": texts, "topic": ["card" in text for text in texts]})


def load_messages(encoder, clients=None, **options):
    clients = clients or {"a": messages(0), "b": messages(1)}
    return flce.load_table(clients, **{"target": "topic", "text": "message", "encoder": encoder} | options)


def save_images(folder, seed):
    """Return a table of ten images in a folder for each class: dark ones and light ones."""
    rng, rows = np.random.default_rng(seed), []
    for i in range(10):
        label = ["dark", "light"][i // 5]
        path = Path(folder, label, f"{i}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(50, size=(6 + i, 9, 3), dtype=np.uint8) + 200 * (i // 5)).save(path)
        rows.append((f"{label}\\{i}.png", label))
    return pd.DataFrame(rows, columns=["file", "label"])


def scaled(vectors):
    return vectors / np.sqrt(np.square(vectors).mean(axis=1, keepdims=True))


def from_hub(name):
    try:
        return find_encoder(name)
    except InputError as error:
        pytest.skip(f"The Hugging Face hub is out of reach: {error}")
