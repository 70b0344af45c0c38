"""What the core knows of the pretrained encoders that turn texts and images into vectors."""

import pkgutil
import unicodedata
from collections.abc import Sequence
from typing import Protocol, cast

import numpy as np

from flce.data.encoding import Medium

OPEN_EMBEDDER = "flce.extensions.embedding.embedder:open_embedder"
"""It is loaded only when the user names an encoder."""


class Embedder(Protocol):
    name: str
    medium: Medium
    digest: str
    """A fingerprint of the encoder's files."""

    def embed(self, items: Sequence[str]) -> np.ndarray:
        """Return (items, width): a vector for each text, or for each path of an image."""


def find_embedder(name: str, medium: Medium) -> Embedder:
    """Return the encoder in the folder of that name, or that of the Hugging Face hub."""
    return cast(Embedder, pkgutil.resolve_name(OPEN_EMBEDDER)(name, medium))


def tidy_text(text: str) -> str:
    """Return a form of a text in which line endings, spacing and Unicode composition make no difference."""
    return " ".join(unicodedata.normalize("NFC", text).split())
