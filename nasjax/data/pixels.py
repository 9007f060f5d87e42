"""Turning arrays of images, as people have them, into (count, height, width, channels) uint8."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from nasjax.data import limits, signals
from nasjax.data.resampling import resampling
from nasjax.data.threads import in_threads
from nasjax.errors import InputError, warn

_MOST_CHANNELS = 4
_BLOCK, _SAMPLED_VALUES = 1024, 2**20
#: A value is an outlier if it lies beyond the middle 80% of the distinct values by this many times their width.
_FAR = 8
#: Of two ways to fold flat colour images, one must be smoother by this factor.
_SMOOTHER = 0.8
#: A signal is resampled by taps only if its dense matrix would hold more weights than this. The two round differently,
#: and stored runs know their examples by their bytes.
_MOST_WEIGHTS = 2**22
#: A byte times two such weights fits a float64, so no sum is rounded, in whatever order BLAS adds.
_WEIGHT_STEPS = 2**22


def _stacked(images: ArrayLike, name: str) -> np.ndarray:
    try:
        return np.asarray(images)
    except ValueError:
        raise InputError(f"The sizes of {name} differ. Resize them, or give a folder of image files.") from None


def channels_last(images: ArrayLike, name: str, channels_first: bool | None = None) -> np.ndarray:
    """Check an array of images, and move its channels last.

    Unless told, the channels are taken to be first where the second axis is short, or the last two are a larger square.
    """
    images = _stacked(images, name)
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


def _unflattened(flat: np.ndarray, name: str, channels_first: bool | None) -> np.ndarray:
    count, grey, colour = flat.shape[1], math.isqrt(flat.shape[1]), math.isqrt(flat.shape[1] // 3)
    if grey**2 == count > 1:
        return flat.reshape(-1, grey, grey, 1)
    if 3 * colour**2 != count or colour < 2:
        raise InputError(
            f"{name} must have shape (count, height, width[, channels]), not {flat.shape}: {count} values are no square"
            " image. Reshape them, or add --signal."
        )
    last, first = flat.reshape(-1, colour, colour, 3), np.moveaxis(flat.reshape(-1, 3, colour, colour), 1, 3)
    if channels_first is None:
        by_pixel, by_plane = (
            sum(np.abs(np.diff(folded[:_BLOCK].astype(np.float32), axis=axis)).mean() for axis in (1, 2))
            for folded in (last, first)
        )
        if min(by_pixel, by_plane) >= _SMOOTHER * max(by_pixel, by_plane):
            raise InputError(
                f"{name} are flat, and may be ({colour}, {colour}, 3) or (3, {colour}, {colour}). Reshape them, or use"
                " --set input.channels_first=true or false."
            )
        channels_first = bool(by_plane < by_pixel)
    return first if channels_first else last


def as_images(examples: ArrayLike, name: str, channels_first: bool | None) -> np.ndarray:
    """Bring images to (count, height, width, channels), folding flat rows into squares.

    Warn of arrays that look like signals.
    """
    images = _stacked(examples, name)
    if images.ndim == 2 and images.size and images.dtype.kind in "buif":
        return _unflattened(images, name, channels_first)
    if images.ndim == 3 and images.dtype.kind == "f" and max(images.shape[1:]) >= 2 * min(images.shape[1:]) > 0:
        warn(f"Reading arrays of {images.shape[1:]} as grey images. If they are (time, channels), add --signal.")
    return channels_last(images, name, channels_first)


def _fences(values: np.ndarray) -> tuple[float, float]:
    """Find the bounds beyond which a value is an outlier.

    Only distinct values count, so a marker of missing data or a background is one value however often it occurs.
    """
    distinct = np.unique(values[:: max(values.size // _SAMPLED_VALUES, 1)]).astype(float)
    distinct = distinct[np.isfinite(distinct)]
    if len(distinct) < _FAR:
        return -math.inf, math.inf
    margin = max(len(distinct) // 10, 1)
    low, high = distinct[margin], distinct[-1 - margin]
    return low - _FAR * (high - low), high + _FAR * (high - low)


def usual_extremes(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and the highest value that is no outlier."""
    low, high = _fences(values)
    extremes = []
    for start in range(0, len(values), step := max(_SAMPLED_VALUES * len(values) // values.size, 1)):
        block = values[start : start + step].astype(float)
        if (kept := block[(block >= low) & (block <= high)]).size:
            extremes += [kept.min(), kept.max()]
    return float(min(extremes, default=0)), float(max(extremes, default=0))


def without_outliers(values: np.ndarray, name: str) -> tuple[float, float]:
    """Return the lowest and the highest value that is no outlier, and warn if there are outliers."""
    true, usual = (float(values.min()), float(values.max())), usual_extremes(values)
    if true != usual:
        warn(
            f"{name} runs from {true[0]:g} to {true[1]:g}, but for a few values from {usual[0]:g} to {usual[1]:g}."
            " The others are clipped."
        )
    return usual


def robust_range(images: np.ndarray, name: str) -> tuple[float, float]:
    """Choose the range to map onto 0 to 255, ignoring outliers that would squeeze the rest into one level."""
    plain = value_range(images, name)
    return plain if images.dtype == np.uint8 else _usual_range(images, *without_outliers(images, name))


def value_range(images: np.ndarray, name: str) -> tuple[float, float]:
    """Choose the range to map onto 0 to 255: a usual range if the values fit one, or else their extremes."""
    if images.dtype == np.uint8:
        return 0.0, 255.0
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise InputError(f"{name} holds NaN or infinity. Replace those pixels or drop those images.")
    return _usual_range(images, low, high)


def _usual_range(images: np.ndarray, low: float, high: float) -> tuple[float, float]:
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


def fitted(size: tuple[int, ...], longest_side: int | None) -> tuple[int, int]:
    """Shrink a size in proportion, if a side is longer than `longest_side`."""
    scale = 1 if longest_side is None else min(1, longest_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


@functools.lru_cache(maxsize=8)
def _matrix(old: int, new: int, is_exact: bool) -> np.ndarray:
    matrix = resampling(old, new)
    return np.rint(matrix.astype(float) * _WEIGHT_STEPS) / _WEIGHT_STEPS if is_exact else matrix


def resize(examples: np.ndarray, size: tuple[int, int], exact: bool = True) -> np.ndarray:
    """Resize images or signals to this (height, width). Bytes stay bytes, and floats stay floats.

    `exact` bytes are the same on every processor, so that a run's data is known again on another machine.
    """
    if examples.shape[1:3] == size:
        return examples
    limits.check(
        "bytes of decoded images", len(examples) * size[0] * size[1] * examples.shape[3], "The data", "Lower --size."
    )
    is_signal = examples.dtype.kind == "f" and examples.shape[1] == size[0]
    if is_signal and examples.shape[2] * size[1] > _MOST_WEIGHTS:
        return signals.resampled(examples, size[1])
    is_exact = exact and examples.dtype == np.uint8
    rows, columns = (_matrix(old, new, is_exact) for old, new in zip(examples.shape[1:3], size, strict=True))
    result = np.empty((len(examples), *size, examples.shape[3]), examples.dtype)
    step = max(1, 2**20 // max(examples[0].size, result[0].size))

    def fill(start: int) -> None:
        planes = rows @ np.moveaxis(examples[start : start + step], 3, 1).astype(rows.dtype) @ columns.T
        planes = np.rint(planes, planes).astype(np.uint8) if examples.dtype == np.uint8 else planes
        # A whole transposition is several times slower.
        for channel in range(examples.shape[3]):
            result[start : start + step, ..., channel] = planes[:, channel]

    in_threads(fill, range(0, len(examples), step))
    return result


def deep_range(low: float, high: float) -> tuple[float, float]:
    """Choose the range that a data set's deep images span. A 16-bit file often holds only 10 or 12 bits."""
    if low < 0:
        return low, max(high, low + 1)
    return 0.0, 1.0 if high <= 1 else 2.0 ** max(8, math.ceil(math.log2(high)))


def are_grey(images: np.ndarray) -> bool:
    """Tell whether (count, height, width, channels) images have three channels that are equal."""
    return images.shape[3] == 3 and all((image == image[..., :1]).all() for image in images)
