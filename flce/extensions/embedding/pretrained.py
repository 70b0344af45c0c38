"""Running a text model with Sentence Transformers, or an image model with Transformers. Both import slowly.

Models run in float64. In float32 the last digits would depend on the processor and on the other items of a
batch, and no two machines would agree on the digest of the data.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from flce.core.errors import InputError, require_extra
from flce.core.memory import is_out_of_memory
from flce.core.user_code import summarise
from flce.extensions.embedding.images import read_image
from flce.extensions.embedding.model_files import MODULES

MOST_TOKENS = 512
"""Where a text is cut, unless the model was saved by Sentence Transformers with a limit of its own."""
BATCH_TOKENS = 4096
BATCH_IMAGES = 4

_SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


class TextModel:
    """A text's vector is what Sentence Transformers makes of it, with the model's pooling and prompt."""

    def __init__(self, name: str, folder: Path) -> None:
        require_extra("encoders", "--text needs Sentence Transformers", "sentence_transformers")
        from sentence_transformers import SentenceTransformer

        self._name, self.batch_size = name, 1
        with _blaming(name, "text"):
            loading = {"use_safetensors": True, "dtype": torch.float64}
            model = SentenceTransformer(str(folder), device="cpu", model_kwargs=loading, **_SAFELY).double()
            self.network = model
            if not model.supports("text"):
                raise InputError(f"The encoder {name} is not a model for text. Choose one that is.")
            if (network := model.transformers_model) is not None:
                if (folder / "config.json").is_file():
                    # Sentence Transformers does not tell of missing weights, and this refuses them.
                    _load(name, type(network), folder, "auto")
                tokenizer = model.tokenizer
                if len(tokenizer) <= len(tokenizer.all_special_ids):
                    raise InputError(
                        f"The encoder {name} has no vocabulary. Save its tokenizer in the same folder."
                    )
                tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            if not (folder / MODULES).is_file():
                model.max_seq_length = min(MOST_TOKENS, model.max_seq_length or MOST_TOKENS)
            # Texts share a batch only if padding leaves a vector as it is, down to float64's rounding.
            together = model.encode(["a", "a b c d e f g"], show_progress_bar=False)
            if np.allclose(together[0], self.embed(["a"])[0], rtol=1e-10, atol=1e-12):
                self.batch_size = int(max(1, BATCH_TOKENS // (model.max_seq_length or MOST_TOKENS)))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Embed one batch."""
        with _blaming(self._name, "text"):
            return self.network.encode(list(texts), batch_size=len(texts), show_progress_bar=False)


class ImageModel:
    """An image's vector is the model's pooled output, or the mean over its patches if it has none."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self.batch_size = name, BATCH_IMAGES
        with _blaming(name, "images"):
            model, self._has_pooler = _load(name, transformers.AutoModel, folder, torch.float64)
            self.network = getattr(model, "vision_model", model)  # CLIP has a part for text too.
            if "pixel_values" not in inspect.signature(self.network.forward).parameters:
                raise InputError(f"The encoder {name} is not a model for images. Choose one that is.")
            # With Pillow, pixels do not depend on whether torchvision is installed.
            self._processor = transformers.AutoImageProcessor.from_pretrained(
                folder, backend="pil", **_SAFELY
            )

    def embed(self, paths: Sequence[str]) -> np.ndarray:
        """Embed one batch."""
        with _blaming(self._name, "images"), torch.inference_mode():
            images = [read_image(Path(path)) for path in paths]
            pixels = self._processor(images, return_tensors="pt")["pixel_values"]
            output = self.network(pixel_values=pixels.to(next(self.network.parameters()).device).double())
            if self._has_pooler and output.get("pooler_output") is not None:
                return output.pooler_output.flatten(1).cpu().numpy().copy()
            states = output.last_hidden_state
            return states.mean(dim=1 if states.ndim == 3 else (2, 3)).cpu().numpy()


def _load(name: str, kind: Any, folder: Path, dtype: torch.dtype | str) -> tuple[Any, bool]:
    """Return the model, and whether its pooling layer is trained. Other layers must be."""
    model, loaded = kind.from_pretrained(
        folder, use_safetensors=True, dtype=dtype, output_loading_info=True, **_SAFELY
    )
    missing = sorted(loaded["missing_keys"])
    if untrained := [key for key in missing if "pooler" not in key]:
        raise InputError(f"The encoder {name} has no weights for its layer {untrained[0]}. Choose another.")
    return model.eval(), not missing


@contextmanager
def _blaming(name: str, kind: str) -> Iterator[None]:
    """Keep Transformers quiet, and turn its errors into one about the encoder."""
    logs = transformers.utils.logging
    verbosity, shows_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    except Exception as error:  # Each of several hundred architectures fails in its own way.
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"The encoder {name} cannot embed {kind} ({summarise(error)[:300]}). Choose a model that "
            "Transformers runs without code of its own, or embed the rows yourself and use flce.load_arrays."
        ) from error
    finally:
        logs.set_verbosity(verbosity)
        if shows_bars:
            logs.enable_progress_bar()
