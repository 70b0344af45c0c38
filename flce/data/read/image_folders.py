"""Users' own images: a folder of them as a table, and the pixels of one."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from flce.core.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")
_CLUTTER = ("__macosx", "thumbs.db", "desktop.ini")

log = logging.getLogger("flce")


def list_images(folder: Path, image_column: str, target: str) -> pd.DataFrame:
    """Return a row for each image in a folder of class folders: its path, and its class."""
    found, others = [], []
    for entry in _visible(folder):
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


def read_image(path: Path) -> "Image.Image":
    """Return an image upright and in RGB. One with more than 8 bits a pixel is scaled to its own range."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path, formats=_FORMATS) as opened:
            image = ImageOps.exif_transpose(opened)
            if image.mode[0] in "IF":  # Converting would clip every value above 255 to white.
                pixels = np.nan_to_num(np.asarray(image, np.float64))
                scaled = 255 * (pixels - pixels.min()) / (np.ptp(pixels) or 1)
                image = Image.fromarray(np.rint(scaled).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None
