"""Image files to upright 8-bit RGB pixels."""

import hashlib
import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from fishbench_datasets.errors import DataError
from fishbench_datasets.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from fishbench_datasets.similarity import THUMBNAIL_SIDE, perceptual_hash

# AVIF and HEIC are listed so that such photographs are reported as unreadable instead of being passed over.
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".avif", ".heic")
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF")
_DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError)
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


class Picture(NamedTuple):
    width: int
    height: int
    digest: str
    look: int
    turned: bool  # stored on its side


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def load_rgb(path: str) -> np.ndarray:
    try:
        with _open(path) as image:
            return np.asarray(_upright(image, "RGB"))
    except _DECODE_ERRORS as error:
        raise DataError(f"{path}: cannot be read ({_cause(error)}). Replace or remove it.") from error


def probe(path: str) -> Picture | str:
    """Size and hashes of an image, or why it is unreadable. The whole file is decoded, at low resolution."""
    try:
        if os.path.getsize(path) > MAX_IMAGE_BYTES:
            return f"larger than the limit of {MAX_IMAGE_BYTES:,} bytes"
        content = Path(path).read_bytes()
        with _open(io.BytesIO(content)) as image:
            width, height = image.size
            # Pillow itself reports a TIFF's size upright.
            turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            image.draft("L", (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            thumbnail = _upright(image, "L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
    except _DECODE_ERRORS as error:
        return _cause(error)
    if turned:
        width, height = height, width
    return Picture(width, height, hashlib.sha256(content).hexdigest(), perceptual_hash(np.asarray(thumbnail)), turned)


def _open(source: str | io.BytesIO) -> Image.Image:
    image = Image.open(source, formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"more than the limit of {MAX_PIXELS:,} pixels")
    return image


def _upright(image: Image.Image, mode: str) -> Image.Image:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert(mode)


def _cause(error: Exception) -> str:
    return f"not a {', '.join(_FORMATS)} image" if isinstance(error, UnidentifiedImageError) else str(error)
