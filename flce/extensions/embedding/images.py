"""Reading the pixels of a user's image."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from flce.core.errors import InputError

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP")


def read_image(path: Path) -> Image.Image:
    """Return an image upright and in RGB. One with more than 8 bits a pixel is scaled to its own range."""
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
