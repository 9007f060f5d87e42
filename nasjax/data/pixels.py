"""From arrays and image files, as people have them, to (count, height, width, channels) uint8."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from nasjax.data import limits
from nasjax.errors import InputError

EXTENSIONS = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
#: Pillow would otherwise go by content, and some of its other formats start outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"}
_MOST_CHANNELS = 4
_BLOCK = 1024


def channels_last(images: Any, name: str, channels_first: bool | None = None) -> np.ndarray:
    """Unless told, the channels are first where the second axis is short, or the last two are a larger square."""
    try:
        images = np.asarray(images)
    except ValueError:
        raise InputError(
            f"The images of {name} differ in size. Resize them, or give a folder of image files."
        ) from None
    if images.dtype.kind not in "buif":
        raise InputError(f"{name} must hold numbers, not {images.dtype}.")
    if images.ndim not in (3, 4) or not images.size:
        raise InputError(f"{name} must have shape (count, height, width[, channels]), not {images.shape}.")
    if images.ndim == 3:
        return images[..., None]
    if channels_first is None:
        channels_first = (
            images.shape[1] <= _MOST_CHANNELS < images.shape[3]
            or images.shape[1] < images.shape[2] == images.shape[3] > _MOST_CHANNELS
        )
    return np.moveaxis(images, 1, 3) if channels_first else images


def value_range(images: np.ndarray, name: str) -> tuple[float, float]:
    """What to map onto 0 to 255: the usual range if the values fit one, or else their own."""
    if images.dtype == np.uint8:
        return 0.0, 255.0
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} holds NaN or infinity. Replace those pixels or drop those images.")
    if low >= 0 and 0.25 < high <= 1:
        return 0.0, 1.0
    whole = images.dtype.kind != "f" or not (images[:_BLOCK] % 1).any()
    if low >= 0 and high <= 255 and (whole or high > 64):
        return 0.0, 255.0
    return low, high if high > low else low + 1


def to_bytes(images: np.ndarray, limits: tuple[float, float], name: str) -> np.ndarray:
    if images.dtype == np.uint8 and limits == (0, 255):
        return images
    result = np.empty(images.shape, np.uint8)
    for start in range(0, len(images), _BLOCK):
        block = images[start : start + _BLOCK].astype(np.float64)
        if not np.isfinite(block).all():
            raise InputError(f"{name} holds NaN or infinity. Replace those pixels or drop those images.")
        result[start : start + _BLOCK] = np.rint((block - limits[0]) * (255 / (limits[1] - limits[0]))).clip(0, 255)
    return result


def _resampling(old: int, new: int) -> np.ndarray:
    """A (new, old) triangle filter, widened when shrinking so that it does not alias."""
    scale = old / new
    distances = np.abs((np.arange(new)[:, None] + 0.5) * scale - 0.5 - np.arange(old))
    weights = np.maximum(1 - distances / max(scale, 1), 0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def fitted(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    """The size, shrunk in proportion if a side is longer than `longest_side`."""
    scale = min(1, longest_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resize(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    if images.shape[1:3] == size:
        return images
    limits.check(
        "bytes of decoded images", len(images) * size[0] * size[1] * images.shape[3], "The data", "Lower --size."
    )
    rows, columns = _resampling(images.shape[1], size[0]), _resampling(images.shape[2], size[1])
    result = np.empty((len(images), *size, images.shape[3]), np.uint8)
    step = max(1, 2**24 // images[0].size)
    for start in range(0, len(images), step):
        planes = np.moveaxis(images[start : start + step], 3, 1).astype(np.float32)
        result[start : start + step] = np.moveaxis(np.rint(rows @ planes @ columns.T), 1, 3)
    return result


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            limits.check("pixels in one image", image.width * image.height, path, "Shrink it.")
            yield image
    except InputError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}. Remove or replace it.") from None


def inspect(path: Path) -> tuple[tuple[int, int], bool, tuple[float, float] | None]:
    """The upright (height, width), whether it is grey, and its lowest and highest value if it has over 8 bits."""
    with _reading(path) as image:
        sideways = image.format != "PNG" and image.getexif().get(0x0112) in (5, 6, 7, 8)
        size = (image.width, image.height) if sideways else (image.height, image.width)
        values = np.nan_to_num(np.asarray(image), posinf=0, neginf=0) if _is_deep(image) else None
        return size, image.mode in _GREY_MODES, None if values is None else (float(values.min()), float(values.max()))


def deep_range(extremes: list[tuple[float, float]]) -> tuple[float, float] | None:
    """What a data set's deep images span. A 16-bit file often holds only 10 or 12 bits."""
    if not extremes:
        return None
    low, high = min(low for low, _ in extremes), max(high for _, high in extremes)
    if low < 0:
        return low, max(high, low + 1)
    return 0.0, 1.0 if high <= 1 else 2.0 ** max(8, math.ceil(math.log2(high)))


def read_image(path: Path, size: tuple[int, int], channels: int, deep: tuple[float, float] | None = None) -> np.ndarray:
    """Upright, on white where it is transparent, grey or RGB, and stretched to `size`.

    An image of over 8 bits is scaled from the range `deep`: by default 16 bits, or for floats their usual range.
    """
    with _reading(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if _is_deep(image):
            values = np.asarray(image)
            usual = value_range(values, str(path)) if image.mode == "F" else (0.0, 65535.0)
            image = Image.fromarray(to_bytes(values, deep or usual, str(path)))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        pixels = np.atleast_3d(np.asarray(image.convert("L" if channels == 1 else "RGB")))
    return resize(pixels[None], size)[0]
