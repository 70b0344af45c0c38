"""The names of a model's files. Results are sealed, copied and replaced by these, without loading a model."""

from pathlib import Path

MODEL = "model"
"""The model's folder, inside a result's."""
MANIFEST = "flce-model.json"
MLMODEL, REQUIREMENTS = "MLmodel", "requirements.txt"
TENSORS, TREES, SKOPS = "weights.safetensors", "trees.json", "estimator.skops"
MODEL_FILES = (MANIFEST, MLMODEL, REQUIREMENTS, TENSORS, TREES, SKOPS)


def model_files_in(result: Path) -> list[Path]:
    return [path for name in MODEL_FILES if (path := result / MODEL / name).is_file()]


def has_model(result: Path) -> bool:
    """Say whether the folder `model` is flce's. A user may have one of their own."""
    return (result / MODEL / MANIFEST).is_file()
