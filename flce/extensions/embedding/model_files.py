"""Finding a pretrained encoder's files, in a folder or on the Hugging Face hub. None is code or a pickle."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from flce.core.digests import digest, file_digest
from flce.core.errors import InputError, require_extra
from flce.core.user_code import summarise

_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".jinja")
MODULES = "modules.json"
"""Where Sentence Transformers lists a model's steps, such as its pooling, each with a folder of its own."""


def find_encoder(name: str) -> tuple[str, Path]:
    """Return an encoder's full name and its folder. The hub's NAME or NAME@REVISION becomes NAME@COMMIT."""
    require_extra("encoders", "--encoder needs Transformers", "transformers", "PIL")
    folder = Path(name).expanduser()
    if not folder.is_dir():
        if folder.is_absolute() or name.startswith(".") or folder.exists():
            raise InputError(
                f"The encoder {name} is not a folder. Name the folder that holds its config.json."
            )
        folder = _download(name)
        name = f"{name.partition('@')[0]}@{folder.name}"
    if not (folder / MODULES).is_file():
        if not (folder / "config.json").is_file():
            raise InputError(
                f"The encoder {name} has no config.json. Name a model that Transformers has saved."
            )
        if (folder / "1_Pooling").is_dir():
            raise InputError(
                f"The encoder {name} has pooling settings, but no {MODULES}. Copy all its files."
            )
    files = _files(folder)
    weighted = {path.parent for path in files if path.suffix == ".safetensors"}
    if not weighted or any(path.match("pytorch_model*") and path.parent not in weighted for path in files):
        raise InputError(
            f"The encoder {name} has no weights in the safetensors format, and flce loads no others, since "
            "they can run code. Choose another, or save it again with save_pretrained."
        )
    if "pretrained_cfg" in _read_json(folder / "config.json"):
        require_extra("timm", f"The encoder {name} needs timm and torchvision", "timm", "torchvision")
    return name, folder


def encoder_files(folder: Path) -> list[Path]:
    """Return the files that an encoder's vectors depend on."""
    return [path for path in _files(folder) if path.suffix in _SUFFIXES]


def encoder_digest(folder: Path) -> str:
    """Fingerprint an encoder by its files, so that a copy of it is the same encoder."""
    return digest({path.relative_to(folder).as_posix(): file_digest(path) for path in encoder_files(folder)})


def is_plain_bert(folder: Path) -> bool:
    """Say whether a model is of the BERT family and says nothing of pooling, so that it gives the mean."""
    config = _read_json(folder / "config.json")
    return (
        config.get("model_type") in ("bert", "distilbert", "roberta", "xlm-roberta")
        and not config.get("is_decoder")
        and not any((folder / name).exists() for name in (MODULES, "sentence_bert_config.json"))
    )


def _files(folder: Path) -> list[Path]:
    steps = {step.get("path") for step in _read_json(folder / MODULES)}
    found = [
        file for path in folder.iterdir() for file in (path.rglob("*") if path.name in steps else [path])
    ]
    return sorted(path for path in found if path.is_file() and not path.name.startswith("."))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Copy the encoder again.") from None


@cache
def _download(name: str) -> Path:
    """Return the folder of a model's snapshot, which the hub's client names after the commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    model, _, revision = name.partition("@")
    patterns = [f"*{suffix}" for suffix in _SUFFIXES]
    ignored = ["onnx/*", "openvino/*"]
    try:
        with disable_progress_bars():
            return Path(
                snapshot_download(
                    model, revision=revision or None, allow_patterns=patterns, ignore_patterns=ignored
                )
            )
    except Exception as error:  # The hub's client and its HTTP library have no error class in common.
        raise InputError(
            f"The encoder {name} is no folder here, and cannot be fetched from the Hugging Face hub "
            f"({summarise(error)[:200]}). Check the name and the connection, or copy the model to a folder."
        ) from error
