"""A folder with a subfolder of image files for each class, with or without split folders above them."""

import concurrent.futures
import re
import statistics
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import limits, pixels
from nasjax.data.image_files import SPLIT_NAMES, as_arguments
from nasjax.errors import InputError

#: With no size given, larger images are shrunk until their longer side is this.
DEFAULT_SIDE = 64


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def image_paths(folder: Path) -> list[Path]:
    """The image files at any depth, in a fixed order, without hidden and stray files."""
    found = [path for path in folder.rglob("*") if path.suffix.lower() in pixels.EXTENSIONS and path.is_file()]
    return sorted(path for path in found if not any(map(_is_stray, path.relative_to(folder).parts)))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_stray(path.name))


def _labelled_paths(folder: Path) -> tuple[list[Path], list[str]]:
    pairs = [(path, subfolder.name) for subfolder in _subfolders(folder) for path in image_paths(subfolder)]
    if not pairs:
        raise InputError(
            f"Found no images in subfolders of {folder}. Put each class's images in a subfolder named after it,"
            " or give an .npz file, a folder of IDX files or a CIFAR archive."
        )
    # macOS writes accents decomposed, and a name's bytes need not be UTF-8 at all.
    names = [unicodedata.normalize("NFC", name.encode(errors="replace").decode()) for _, name in pairs]
    return [path for path, _ in pairs], names


def _names_split(name: str, split: str) -> bool:
    """Such as `Train`, `seg_train` or `training_set`."""
    words = set(re.findall("[a-z0-9]+", name.lower())) - {"seg", "set", "data", "images", "split"}
    return len(words) == 1 and words <= set(SPLIT_NAMES[split])


def _split_folders(folder: Path) -> dict[str, Path]:
    subfolders = _subfolders(folder)
    named = {path: split for path in subfolders for split in SPLIT_NAMES if _names_split(path.name, split)}
    splits = {split: path for path, split in named.items()}
    # A class may be called "train"; a split has subfolders of its own.
    if "train" not in splits or not _subfolders(splits["train"]):
        if len(splits) > 1 and len(named) == len(subfolders):
            raise InputError(
                f"The subfolders of {folder} are splits without classes. Give each a subfolder for each class."
            )
        return {"train": folder}
    if others := [path.name for path in subfolders if path not in splits.values() and image_paths(path)]:
        raise InputError(f"{folder} has split folders, and also images in {others[0]!r}. Move or rename that folder.")
    return splits


def read_images(
    paths: Sequence[Path], size: tuple[int, int], channels: int, deep: tuple[float, float] | None
) -> np.ndarray:
    limits.check("bytes of decoded images", len(paths) * size[0] * size[1] * channels, "The data", "Lower --size.")
    images = np.empty((len(paths), *size, channels), np.uint8)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for index, image in enumerate(pool.map(lambda path: pixels.read_image(path, size, channels, deep), paths)):
            images[index] = image
    return images


def read_folder(folder: Path, size: tuple[int, int] | None, longest_side: int | None) -> dict[str, Any]:
    """The arguments of `from_arrays`, and the range of `deep` images. Images are RGB unless all are grey."""
    splits = {split: _labelled_paths(path) for split, path in _split_folders(folder).items()}
    sizes, grey, extremes = zip(*map(pixels.inspect, splits["train"][0]), strict=True)
    if size is None:
        height, width = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
        size = pixels.fitted((height, width), longest_side or DEFAULT_SIDE)
    channels = 1 if all(grey) else 3
    deep = pixels.deep_range([each for each in extremes if each is not None])
    arrays = {split: (read_images(paths, size, channels, deep), labels) for split, (paths, labels) in splits.items()}
    return as_arguments(arrays) | {"channels_first": False, "deep": deep}
