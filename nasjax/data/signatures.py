"""Short descriptions of an example that survive saving it again, resizing, brightening, turning and shifting it.

Each is a unit vector in int8, so that distances are exact on every machine. They are part of the stored format.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from nasjax.data.resampling import resampling_matrix
from nasjax.data.threads import in_threads
from nasjax.importing import Late

if TYPE_CHECKING:
    from PIL import Image
else:
    Image = Late("PIL.Image")

SIDE = 32
#: A unit vector has this length.
UNIT = 256
#: This many views come first in `Signatures.edges`, and are not enlarged.
PLAIN_VIEWS = 2
#: A copy that was turned onto a larger canvas, or cropped, matches one of these.
_ZOOMS = (1.04, 1.085, 1.13, 1.18, 1.235)
_RINGS, _HARMONICS, _RADIUS = 8, 12, 14.5
_EDGE_NUMBERS, _OUTLINE_NUMBERS, _OUTLINE_SIDE, _OUTLINE_STEPS = 128, 64, 8, 256
#: Detail of fewer grey levels than this is the noise of compression.
_FAINT = 0.7
#: A longer picture's middle says too little about it.
_MOST_ASPECT = 2.1
#: Stripes, bars and digits keep less than these shares of their detail beyond its first singular values: as it is,
#: and at an even contrast.
_BEYOND_THREE, _BEYOND_FOUR = 0.085, 0.08
_BLOCK = 256
#: These count a spectrum's bins: the most that are described, those that its envelope averages, and the fewest that
#: must be strong. A signal with fewer steps than the last has no echo.
_MOST_BINS, _ENVELOPE_BINS, _FEWEST_BINS, _FEWEST_ECHO_STEPS = 2**14, 31, 40, 512
#: A frequency counts half at this share of the mean power.
_WEAK = 0.1


class Signatures(NamedTuple):
    """The descriptions of some examples. A vector of zeros matches nothing.

    Attributes:
        digests: (count,) equal for equal arrays.
        outlines: (count, 64) of an image's coarse shading, or of a signal's course.
        edges: (count, views, 128) of an image's edges, whichever way it is turned or mirrored.
        echoes: (count, 128) of a long signal's spectrum, wherever it begins. Others have (count, 0).
        intricate: (count,) whether it has a photograph's detail, and is no simple figure.
    """

    digests: np.ndarray
    outlines: np.ndarray
    edges: np.ndarray
    echoes: np.ndarray
    intricate: np.ndarray

    def at(self, rows: np.ndarray) -> Signatures:
        return Signatures(*(part[rows] for part in self))

    def compact(self) -> Signatures:
        """Drop the enlarged views, which only the examples that are asked about need."""
        return self._replace(edges=self.edges[:, :PLAIN_VIEWS].copy())


def joined(parts: Iterable[Signatures]) -> Signatures:
    """Concatenate signatures, padding those with fewer views or echoes with zeros."""
    parts = list(parts)
    views, numbers = (max(getattr(part, name).shape[1] for part in parts) for name in ("edges", "echoes"))
    padded = (
        part._replace(
            edges=np.pad(part.edges, [(0, 0), (0, views - part.edges.shape[1]), (0, 0)]),
            echoes=np.pad(part.echoes, [(0, 0), (0, numbers - part.echoes.shape[1])]),
        )
        for part in parts
    )
    return Signatures(*map(np.concatenate, zip(*padded, strict=True)))


def digests(contents: Iterable[Any]) -> np.ndarray:
    """Hash each buffer to a uint64."""
    return np.frombuffer(b"".join(hashlib.blake2b(content, digest_size=8).digest() for content in contents), "<u8")


def contents(examples: ArrayLike) -> np.ndarray:
    """Digest each example, so that equal examples get equal numbers."""
    return digests(map(np.ascontiguousarray, np.asarray(examples)))


def shape_keys(examples: Iterable[np.ndarray]) -> np.ndarray:
    """Digest where each example's values rise, which no change of their type or scale alters."""
    return digests(np.packbits(values[1:] > values[:-1]) for values in map(np.ravel, examples))


def name_keys(names: Iterable[str]) -> np.ndarray:
    """Digest each name, so that equal names get equal numbers. An empty name gets zero."""
    names = list(names)
    distinct = list(set(names) - {""})
    keys = dict(zip(distinct, digests(name.encode(errors="replace") for name in distinct), strict=True))
    return np.array([keys.get(name, 0) for name in names], np.uint64)


def places_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray | None:
    """Find the first place of each wanted digest among the known ones. None if any is missing."""
    if not np.isin(wanted, known).all():
        return None
    order = np.argsort(known, kind="stable")
    return order[np.searchsorted(known, wanted, sorter=order)]


def sketch(image: Image.Image) -> np.ndarray:
    """Shrink a picture to (2, 32, 32) in grey: the whole, and its middle square if it is oblong.

    The square turns without shear.
    """
    grey, both = image.convert("L"), np.zeros((PLAIN_VIEWS, SIDE, SIDE), np.uint8)
    both[0] = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    if 1.1 < max(grey.size) / (side := min(grey.size)) < _MOST_ASPECT:
        left, top = (grey.width - side) / 2, (grey.height - side) / 2
        both[1] = np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (left, top, left + side, top + side)))
    return both


def _sketch_of(pixels: np.ndarray) -> np.ndarray:
    return sketch(Image.fromarray(pixels if pixels.shape[2] == 3 else pixels.mean(axis=2).astype(np.uint8)))


def signatures_of(examples: np.ndarray, sketches: np.ndarray | None = None) -> Signatures:
    """Describe uint8 images or float signals. `sketches` are those of the images before they were shrunk."""

    def described(first: int) -> tuple[np.ndarray, ...]:
        block = examples[first : first + _BLOCK]
        if block.dtype != np.uint8:
            return contents(block), *_of_signals(block)
        drawn = np.array(list(map(_sketch_of, block))) if sketches is None else sketches[first : first + _BLOCK]
        return contents(block), *_of_sketches(drawn)

    blocks = in_threads(described, range(0, len(examples), _BLOCK))
    return Signatures(*map(np.concatenate, zip(*blocks, strict=True)))


def only_digests(known: np.ndarray) -> Signatures:
    blanks = (np.zeros((len(known), *shape), np.int8) for shape in ([_OUTLINE_NUMBERS], [0, _EDGE_NUMBERS], [0]))
    return Signatures(known, *blanks, np.zeros(len(known), bool))  # type: ignore[call-arg]


@functools.cache
def _projection(inputs: int, outputs: int) -> np.ndarray:
    # NumPy promises that this generator's numbers never change.
    return np.random.RandomState(0).normal(size=(inputs, outputs))


def _as_unit(vectors: np.ndarray, numbers: int) -> np.ndarray:
    projected = vectors @ _projection(vectors.shape[-1], numbers)
    lengths = np.maximum(np.linalg.norm(projected, axis=-1, keepdims=True), 1e-30)
    return np.rint(UNIT / lengths * projected).clip(-127, 127).astype(np.int8)


def _of_signals(signals: np.ndarray) -> tuple[np.ndarray, ...]:
    values = signals[:, 0].astype(float)
    if values.shape[1] > _OUTLINE_STEPS:
        by_step = np.moveaxis(values, 1, 0).reshape(values.shape[1], -1)
        fewer = resampling_matrix(values.shape[1], _OUTLINE_STEPS) @ by_step
        values = np.moveaxis(fewer.reshape(_OUTLINE_STEPS, len(values), -1), 0, 1)
    centred = values - values.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1, keepdims=True)
    scaled = np.divide(centred, spread, out=np.zeros_like(centred), where=spread > 1e-6 * np.abs(values[:, :1]))
    blank = only_digests(values[:, 0, 0])
    echoes = _echoes(signals[:, 0].mean(axis=2)) if signals.shape[2] >= _FEWEST_ECHO_STEPS else blank.echoes
    return _as_unit(scaled.reshape(len(values), -1), _OUTLINE_NUMBERS), blank.edges, echoes, blank.intricate


def _echoes(signals: np.ndarray) -> np.ndarray:
    """Describe the speckle of the spectrum around its envelope, which is a recording's own and survives a shift.

    Weak frequencies count for little, since added noise covers them. A tone has too few strong ones, and gets zeros.
    """
    sizes = np.abs(scipy.fft.rfft(signals - signals.mean(axis=1, keepdims=True), axis=1))[:, :_MOST_BINS]
    # A geometric mean is not raised by a hum's lines, which other recordings share.
    envelope = np.exp(scipy.ndimage.uniform_filter1d(np.log(sizes + 1e-12), _ENVELOPE_BINS, axis=1))
    speckle, powers = np.minimum(sizes / envelope, 3), np.square(envelope)
    speckle -= scipy.ndimage.uniform_filter1d(speckle, _ENVELOPE_BINS, axis=1)
    speckle *= powers / (powers + _WEAK * powers.mean(axis=1, keepdims=True))
    energies = np.square(speckle)
    is_rich = np.square(energies.sum(axis=1)) > _FEWEST_BINS * np.square(energies).sum(axis=1)
    return _as_unit(speckle * is_rich[:, None], _EDGE_NUMBERS)


def _of_sketches(sketches: np.ndarray) -> tuple[np.ndarray, ...]:
    whole, cell = sketches[:, 0].astype(float), SIDE // _OUTLINE_SIDE
    coarse = whole.reshape(-1, _OUTLINE_SIDE, cell, _OUTLINE_SIDE, cell).mean(axis=(2, 4)).reshape(len(whole), -1)
    coarse = (coarse - coarse.mean(axis=1, keepdims=True)) * (coarse.std(axis=1, keepdims=True) > _FAINT)

    detail, oblong = _evened(band := _band(whole)), sketches[:, 1].any(axis=(1, 2))
    intricate = _share_beyond(band, 3) > _BEYOND_THREE
    intricate[intricate] = _share_beyond(detail[intricate], 4) > _BEYOND_FOUR
    edges = np.zeros((len(whole), PLAIN_VIEWS + len(_ZOOMS), _EDGE_NUMBERS), np.int8)
    edges[:, 0] = _edges(detail, 1.0)
    if oblong.any():
        detail[oblong] = _evened(_band(sketches[oblong, 1].astype(float)))
        edges[oblong, 1] = _edges(detail[oblong], 1.0)
    for view, zoom in enumerate(_ZOOMS, PLAIN_VIEWS):
        edges[:, view] = _edges(detail, zoom)
    return _as_unit(coarse, _OUTLINE_NUMBERS), edges, np.zeros((len(whole), 0), np.int8), intricate


def _share_beyond(planes: np.ndarray, rank: int) -> np.ndarray:
    halved = planes[:, ::2, ::2]
    energies = np.linalg.eigvalsh(halved @ halved.swapaxes(1, 2))
    return energies[:, :-rank].sum(axis=1) / (energies.sum(axis=1) + 1e-12)


@functools.cache
def _polar() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pixel's radius and angle, and the disc that no turn leaves."""
    rows, columns = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2
    return np.hypot(rows, columns), np.arctan2(rows, columns), np.hypot(rows, columns) < SIDE / 2 - 0.5


@functools.cache
def _blur(sigma: float) -> tuple[np.ndarray, np.ndarray]:
    matrix, disc = scipy.ndimage.gaussian_filter1d(np.eye(SIDE), sigma, axis=0, mode="constant"), _polar()[2]
    return matrix, disc / np.maximum(matrix @ disc @ matrix.T, 1e-3)


def _blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Blur planes that are zero outside the disc, so that their corners count for nothing."""
    matrix, weights = _blur(sigma)
    return matrix @ (planes.reshape(-1, SIDE) @ matrix.T).reshape(planes.shape) * weights


def _band(planes: np.ndarray) -> np.ndarray:
    """Keep the middle frequencies, which survive resizing and compression."""
    planes = planes * _polar()[2]
    return _blurred(planes, 1.0) - _blurred(planes, 4.0)


def _evened(band: np.ndarray) -> np.ndarray:
    """Even out the contrast, so that texture counts beside a strong outline."""
    energy = _blurred(band**2, 3.0)
    usual = energy.mean(axis=(1, 2), keepdims=True)
    return band * (usual > 0.1 * _FAINT**2) / np.sqrt(energy + _FAINT**2 + 0.04 * usual)


@functools.cache
def _ring_harmonics(zoom: float) -> np.ndarray:
    """Build (pixels, 2 * harmonics * rings) cosines and sines around each ring that is long enough for them."""
    radii, angles, disc = (grid.ravel() for grid in _polar())
    width = _RADIUS / _RINGS
    centres, harmonics = width * (np.arange(_RINGS)[:, None] + 0.75), np.arange(_HARMONICS)[:, None, None]
    rings = np.maximum(1 - np.abs(radii * zoom - centres) / width, 0) * disc * (radii * zoom < SIDE / 2 - 0.5)
    rings /= np.linalg.norm(rings, axis=1, keepdims=True)
    waves = rings * np.exp(1j * harmonics * angles) * (harmonics <= 1 + 1.6 * centres)
    return np.stack([waves.real, waves.imag]).reshape(-1, SIDE**2).T.copy()


def _edges(detail: np.ndarray, zoom: float) -> np.ndarray:
    """Describe the edges in a way that survives turning and mirroring.

    A turn shifts a harmonic's phase alike on all rings, and a mirror negates it. Re(a conj(b)) survives both.
    """
    waves = (detail.reshape(len(detail), -1) @ _ring_harmonics(zoom)).reshape(-1, 2, _HARMONICS, _RINGS)
    waves /= (np.square(waves).sum(axis=(1, 3), keepdims=True) + 1e-12) ** 0.25
    pairs = waves.transpose(0, 2, 3, 1) @ waves.transpose(0, 2, 1, 3)
    return _as_unit(pairs.reshape(len(detail), -1), _EDGE_NUMBERS)
