"""Running a pretrained text or image model with Transformers. Importing this takes seconds.

Models run in float64. In float32 the last digits would depend on the processor and on the other items of a
batch, and no two machines would agree on the digest of the data.
"""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from flce.core.errors import InputError
from flce.core.user_code import summarise
from flce.extensions.embedding.images import read_image
from flce.extensions.embedding.model_files import POOLING

MOST_TOKENS = 512
BATCH_TOKENS = 1024
BATCH_IMAGES = 4

_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


class TextModel:
    """A text's vector is the mean over its tokens, or its first token's if the model's files ask for that."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        with _blaming(name, "text"):
            model, _ = _load(name, folder)
            has_decoder = model.config.is_encoder_decoder
            self._model = model.get_encoder() if has_decoder else _tower(model, "text_model")
            _check_reads(name, self._model, "input_ids", "text")
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_SAFELY)
            if len(self._tokenizer) <= len(self._tokenizer.all_special_ids):
                raise InputError(
                    f"The encoder {name} has no vocabulary. Save its tokenizer in the same folder."
                )
            self._takes_first = _setting(folder / POOLING, "pooling_mode_cls_token")
            limits = (
                _setting(folder / "sentence_bert_config.json", "max_seq_length"),
                getattr(self._model.config, "max_position_embeddings", None),
                self._tokenizer.model_max_length,
            )
            self._most_tokens = min(MOST_TOKENS, *filter(None, limits))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        vectors: dict[Any, np.ndarray] = {}
        with _blaming(self._name, "text"), torch.inference_mode():
            tokens = self._tokenizer(list(texts), truncation=True, max_length=self._most_tokens)["input_ids"]
            lengths = np.array([len(ids) for ids in tokens])
            for length in np.unique(lengths):  # Texts of one length need no padding.
                alike = np.flatnonzero(lengths == length)
                for batch in np.array_split(alike, min(len(alike), 1 + len(alike) * length // BATCH_TOKENS)):
                    states = self._model(input_ids=torch.tensor([tokens[i] for i in batch])).last_hidden_state
                    pooled = states[:, 0] if self._takes_first else states.mean(dim=1)
                    vectors.update(zip(batch.tolist(), pooled.numpy().copy(), strict=True))
        return np.stack([vectors[i] for i in range(len(texts))])


class ImageModel:
    """An image's vector is the model's pooled output, or the mean over its patches if it has none."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name = name
        with _blaming(name, "images"):
            model, self._has_pooler = _load(name, folder)
            self._model = _tower(model, "vision_model")
            _check_reads(name, self._model, "pixel_values", "images")
            # With Pillow, pixels do not depend on whether torchvision is installed.
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", **_SAFELY
            )

    def embed(self, paths: Sequence[str]) -> np.ndarray:
        with _blaming(self._name, "images"), torch.inference_mode():
            batches = (paths[start : start + BATCH_IMAGES] for start in range(0, len(paths), BATCH_IMAGES))
            return np.concatenate([self._embed_batch(batch) for batch in batches])

    def _embed_batch(self, paths: Sequence[str]) -> np.ndarray:
        images = [read_image(Path(path)) for path in paths]
        pixels = self._processor(images, return_tensors="pt")["pixel_values"]
        output = self._model(pixel_values=pixels.double())
        if self._has_pooler and output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1).numpy().copy()
        states = output.last_hidden_state
        return states.mean(dim=1 if states.ndim == 3 else (2, 3)).numpy()


def _load(name: str, folder: Path) -> tuple[Any, bool]:
    """Return the model, and whether its pooling layer is trained. Other layers must be."""
    model, loaded = transformers.AutoModel.from_pretrained(
        folder, use_safetensors=True, dtype=torch.float64, output_loading_info=True, **_SAFELY
    )
    missing = sorted(loaded["missing_keys"])
    if untrained := [key for key in missing if "pooler" not in key]:
        raise InputError(f"The encoder {name} has no weights for its layer {untrained[0]}. Choose another.")
    return model.eval(), not missing


def _tower(model: Any, part: str) -> Any:
    """Of a model for both text and images, such as CLIP, return the part for one of them."""
    return getattr(model, part, model)


def _check_reads(name: str, model: Any, wanted: str, kind: str) -> None:
    if wanted not in inspect.signature(model.forward).parameters:
        raise InputError(f"The encoder {name} is not a model for {kind}. Choose one that is.")


def _setting(path: Path, key: str) -> Any:
    return json.loads(path.read_bytes()).get(key) if path.is_file() else None


@contextmanager
def _blaming(name: str, kind: str) -> Iterator[None]:
    """Keep Transformers quiet, and turn its errors into one about the encoder."""
    logs = transformers.utils.logging
    verbosity, shows_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each of several hundred architectures fails in its own way.
        raise InputError(
            f"The encoder {name} cannot embed {kind} ({summarise(error)[:300]}). Choose a model that "
            "Transformers runs without code of its own, or embed the rows yourself and use flce.load_arrays."
        ) from error
    finally:
        logs.set_verbosity(verbosity)
        if shows_bars:
            logs.enable_progress_bar()
