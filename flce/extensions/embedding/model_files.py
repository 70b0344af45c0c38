"""Finding a pretrained encoder's files, in a folder or on the Hugging Face hub. None is code or a pickle."""

from functools import cache
from pathlib import Path

from flce.core.digests import digest, file_digest
from flce.core.errors import InputError, require_extra
from flce.core.user_code import summarise

_SUFFIXES = (".json", ".safetensors", ".txt", ".model")
POOLING = "1_Pooling/config.json"
"""Where a model made for Sentence Transformers says how tokens become one vector."""


def find_encoder(name: str) -> Path:
    """Return the folder of that name, or else download the hub's model of that name."""
    require_extra("encoders", "--encoder needs Transformers", "transformers", "PIL")
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or name.startswith(".") or folder.exists():
            raise InputError(
                f"The encoder {name} is not a folder. Name the folder that holds its config.json."
            )
        folder = _download(name)
    if not (folder / "config.json").is_file():
        raise InputError(f"The encoder {name} has no config.json. Name a model that Transformers has saved.")
    if not any(folder.glob("*.safetensors")):
        raise InputError(
            f"The encoder {name} has no weights in the safetensors format, and flce loads no others, since "
            "they can run code. Choose another, or save it again with save_pretrained."
        )
    return folder


def encoder_digest(folder: Path) -> str:
    """Fingerprint an encoder by its files, so that a copy of it is the same encoder."""
    paths = [path for path in (*folder.iterdir(), folder / POOLING) if path.suffix in _SUFFIXES]
    files = [path for path in paths if path.is_file() and not path.name.startswith(".")]
    return digest({path.relative_to(folder).as_posix(): file_digest(path) for path in files})


@cache
def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    patterns = [f"*{suffix}" for suffix in _SUFFIXES]
    ignored = ["onnx/*", "openvino/*"]
    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=ignored))
    except Exception as error:  # The hub's client and its HTTP library have no error class in common.
        raise InputError(
            f"The encoder {name} is no folder here, and cannot be fetched from the Hugging Face hub "
            f"({summarise(error)[:200]}). Check the name and the connection, or copy the model to a folder."
        ) from error
