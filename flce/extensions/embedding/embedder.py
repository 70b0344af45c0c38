"""Texts and images as vectors, from a pretrained encoder that is never trained further."""

import hashlib
import logging
import time
from collections.abc import Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path

import numpy as np

from flce.core.digests import digest, file_digest
from flce.core.errors import InputError
from flce.core.progress import describe_duration
from flce.data.encoding import Medium
from flce.extensions.embedding.cache import EmbeddingCache
from flce.extensions.embedding.encoder import Encoder
from flce.extensions.embedding.model_files import encoder_digest, encoder_files, find_encoder, is_plain_bert
from flce.models.randomness import seeded

STEP = {"text": 1024, "image": 64}
"""Items that are embedded and saved at a time. An interruption loses no more."""
REPORT_SECONDS = 30

log = logging.getLogger("flce")


class PretrainedEmbedder:
    """One encoder, for texts or for paths of images. Its model is loaded only if the cache lacks an item."""

    def __init__(self, name: str, folder: Path, medium: Medium) -> None:
        self.name, self._folder = name, folder
        self.medium: Medium = medium
        self.digest = digest(medium, encoder_digest(folder))
        # Earlier releases cached under the digest alone. Their vectors are sure to be right only for a
        # plain BERT, since they ignored most kinds of pooling and did not notice a random encoder.
        self._cache_name = self.digest if is_plain_bert(folder) else digest(self.digest, 2)

    def embed(self, items: Sequence[str]) -> np.ndarray:
        """Return float16 (items, width). Each vector is scaled so that the mean of its squares is 1."""
        keys, cache = [self._key(item) for item in items], EmbeddingCache(self._cache_name)
        vectors = cache.get(keys)
        lacking = {key: item for key, item in zip(keys, items, strict=True) if key not in vectors}
        new, step = list(lacking), STEP[self.medium]
        if len(new) > 1:
            count = f"{len(new):,} {self.medium}s"
            log.info("Embedding %s with %s. They are kept in the cache.", count, self.name)
        if new:
            self._check_repeats(lacking[new[0]])  # It loads the model, which is no part of the time left.
        started = reported = time.monotonic()
        for start in range(0, len(new), step):
            part = new[start : start + step]
            made = dict(
                zip(part, self._scaled(self._encoder.embed([lacking[key] for key in part])), strict=True)
            )
            cache.put(made)
            vectors |= made
            if (done := start + step) < len(new) and time.monotonic() > reported + REPORT_SECONDS:
                reported = time.monotonic()
                left = describe_duration((reported - started) * (len(new) - done) / done)
                log.info("Embedded %s of %s; about %s left.", f"{done:,}", f"{len(new):,}", left)
        return np.stack([vectors[key] for key in keys])

    @cached_property
    def _encoder(self) -> Encoder:
        from flce.extensions.embedding.pretrained import ImageModel, TextModel

        return Encoder(partial(TextModel if self.medium == "text" else ImageModel, self.name, self._folder))

    def _check_repeats(self, item: str) -> None:
        vectors = []
        for seed in range(2):
            with seeded(seed, self._encoder.device):
                vectors.append(self._scaled(self._encoder.embed([item])))
        if not np.allclose(vectors[0], vectors[1], atol=2e-3):
            raise InputError(
                f"The encoder {self.name} gives another vector each time for the same {self.medium}, as a "
                "masked autoencoder does. Choose another, or switch that off in its config.json (mask_ratio)."
            )

    def _key(self, item: str) -> bytes:
        if self.medium == "text":
            return hashlib.sha256(item.encode(errors="replace")).digest()
        try:
            return bytes.fromhex(file_digest(Path(item)))
        except OSError as error:
            raise InputError(
                f"Cannot read the image {item}: {error.strerror}. Replace or remove it."
            ) from None

    def _scaled(self, vectors: np.ndarray) -> np.ndarray:
        if not np.isfinite(vectors).all():
            raise InputError(f"The encoder {self.name} gives numbers that are not finite. Choose another.")
        size = np.sqrt(np.square(vectors).mean(axis=1, keepdims=True))
        return (vectors / np.where(size > 0, size, 1)).astype(np.float16)


def open_embedder(name: str, medium: Medium) -> PretrainedEmbedder:
    name, folder = find_encoder(name)
    versions = tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in encoder_files(folder))
    return _opened(name, folder.absolute(), medium, versions)


@lru_cache(maxsize=1)
def _opened(name: str, folder: Path, medium: Medium, versions: object) -> PretrainedEmbedder:
    """`versions` tells when the files have been replaced."""
    return PretrainedEmbedder(name, folder, medium)
