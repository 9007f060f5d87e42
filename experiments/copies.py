"""How many of a data set's images are taken for copies, and how many altered copies of them are found."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from experiments.records import parser, print_table
from nasjax.data import copies, loading, signatures
from nasjax.data.reading import Asked, Reading

_ALTERED, _AMONG = 200, 4000
_SMOOTH = Image.Resampling.BILINEAR


def _as_jpeg(image: Image.Image) -> Image.Image:
    image.save(content := io.BytesIO(), "JPEG", quality=75)
    return Image.open(content)


ALTERATIONS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG": _as_jpeg,
    "Three quarters the size": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4), _SMOOTH),
    "Brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "Mirrored": ImageOps.mirror,
    "Turned 10°": lambda image: image.rotate(10, _SMOOTH),
    "Cropped": lambda image: ImageOps.crop(image, -(-image.width // 16)),
    "Shifted": lambda image: image.rotate(0, translate=(-(-image.width // 16), 0)),
}


def _units(images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    own = signatures.signatures_of(images)
    return copies.units([copies.equal(own.digests), copies.near_copies(own, classes)], len(images))


def _found(images: np.ndarray, classes: np.ndarray, alter: Callable[[Image.Image], Image.Image]) -> float:
    pictures = (Image.fromarray(each.squeeze()) for each in images[:_ALTERED])
    altered = np.array([np.atleast_3d(np.asarray(alter(each).resize(each.size, _SMOOTH))) for each in pictures])
    units = _units(np.concatenate([images, altered]), np.concatenate([classes, classes[:_ALTERED]]))
    return float(np.mean(units[:_ALTERED] == units[-_ALTERED:]))


def _row(source: str) -> list[str]:
    pool = loading.read_pool(Asked(source, Reading(near_copies=False)))[0]
    images, classes = (pool.images * (255 / pool.images.max())).astype(np.uint8), pool.manifest.label
    classes, some = np.unique(classes, return_inverse=True)[1], np.random.default_rng(0).permutation(len(images))
    taken = 1 - len(np.unique(_units(images, classes))) / len(images)
    found = (_found(images[some[:_AMONG]], classes[some[:_AMONG]], alter) for alter in ALTERATIONS.values())
    return [source.rstrip("/").rpartition("/")[2], f"{taken:.2%}", *(f"{share:.0%}" for share in found)]


if __name__ == "__main__":
    arguments = parser(__doc__, 1)
    arguments.add_argument("sources", nargs="+")
    print_table(["Data", "Taken for copies", *ALTERATIONS], map(_row, arguments.parse_args().sources))
