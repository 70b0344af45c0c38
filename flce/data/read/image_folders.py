"""Users' own images: a folder of them as a table, and the paths that a table gives."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from flce.core.errors import InputError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_TRAINING, _TESTING = ("train", "training"), ("test", "testing", "val", "valid", "validation", "dev")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")

log = logging.getLogger("flce")


def list_images(folder: Path, image_column: str, target: str) -> pd.DataFrame:
    """Return a row for each image in a folder of class folders: its path, and its class."""
    found, others = [], []
    for entry in _visible(_part(folder, _TRAINING) or folder):
        for path in _files(entry):
            if path.suffix.lower() not in SUFFIXES:
                others.append(path)
            elif path == entry:
                raise InputError(
                    f"{path} lies in no class's folder. Move it into a folder named after its class."
                )
            else:
                found.append((str(path.absolute()), entry.name))
    if not found:
        raise InputError(
            f"{folder} holds no images ({', '.join(SUFFIXES)}). Give it a folder for each class, with the "
            "images of that class."
        )
    if others:
        log.warning(
            "Files left out because they are no images: %d, starting with %s.", len(others), others[0]
        )
    return pd.DataFrame(found, pd.RangeIndex(1, len(found) + 1), [image_column, target])


def held_out_folder(folder: Path) -> Path | None:
    """Return the test images of a site whose folder is divided into train and val, or the like."""
    return _part(folder, _TESTING) if folder.is_dir() else None


def _part(folder: Path, names: Sequence[str]) -> Path | None:
    """Folders such as train and val are parts, and no classes, if nothing else lies beside them."""
    parts = {path.name.lower(): path for path in _visible(folder) if path.is_dir()}
    is_divided = parts.keys() <= {*_TRAINING, *_TESTING} and not parts.keys().isdisjoint(_TRAINING)
    return next((parts[name] for name in names if name in parts), None) if is_divided else None


def _visible(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check the folder.") from None
    return sorted((path for path in paths if path.name.lower() not in _CLUTTER), key=lambda path: path.name)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if path.resolve() in (parent.resolve() for parent in path.absolute().parents):
        raise InputError(f"{path} is a link to a folder that holds it. Remove the link.")
    return [file for inner in _visible(path) for file in _files(inner)]


def locate_images(cells: pd.Series, folder: Path, where: str) -> pd.Series:
    """Turn a table's paths, which may be relative to `folder`, into whole ones. Empty cells stay empty."""
    located = {"": ""}
    for row, cell in cells.drop_duplicates().items():
        if cell:
            # os.path gives false for a name that the system refuses, where pathlib raises an error.
            located[cell] = str(folder.absolute() / cell.replace("\\", "/"))
            if not os.path.isfile(located[cell]):  # noqa: PTH113
                raise InputError(
                    f"Column {cells.name!r} of {where} holds {cell[:200]!r} in row {row}, which is no file "
                    f"in {folder.absolute()}. Correct the path, or empty the cell."
                )
    return cells.map(located)
