"""Embeddings on disk, so that each text or image is embedded once.

Format 1 is a folder `embeddings-1/DIGEST` for each encoder, with safetensors files of `keys` (items, 32) and
float16 `vectors` (items, width). A key is the SHA-256 of the item, and a file is named after its own.
"""

import hashlib
import logging
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import safetensors.numpy

from flce.core.digests import file_digest
from flce.core.files import replacing
from flce.core.paths import cache_dir

FORMAT = 1

log = logging.getLogger("flce")


class EmbeddingCache:
    """A damaged file or a full disk costs embedding again, never the valuation."""

    def __init__(self, encoder_digest: str) -> None:
        self.folder = cache_dir() / f"embeddings-{FORMAT}" / encoder_digest[:32]
        self._warned = False

    def get(self, keys: Collection[bytes]) -> dict[bytes, np.ndarray]:
        """Return the vectors that are stored and intact."""
        wanted, found = set(keys), dict[bytes, np.ndarray]()
        for path in sorted(self.folder.glob("*.safetensors")):
            with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
                held = [key.tobytes() for key in file.get_tensor("keys")]
                if not wanted.isdisjoint(held) and file_digest(path) == path.stem:
                    pairs = zip(held, file.get_tensor("vectors"), strict=True)
                    found |= {key: vector for key, vector in pairs if key in wanted}
        return found

    def put(self, vectors: Mapping[bytes, np.ndarray]) -> None:
        keys = np.frombuffer(b"".join(vectors), np.uint8).reshape(len(vectors), -1)
        content = safetensors.numpy.save({"keys": keys, "vectors": np.stack(list(vectors.values()))})
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / f"{hashlib.sha256(content).hexdigest()}.safetensors") as partial:
                partial.write_bytes(content)
        except OSError as error:
            if not self._warned:
                log.warning(
                    "Embeddings cannot be kept in %s (%s). Going on without.", self.folder, error.strerror
                )
            self._warned = True
