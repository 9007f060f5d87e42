"""Choosing the reader for a source of images."""

import dataclasses
import os
from pathlib import Path

from nasjax.data import image_files, image_folders, pixels
from nasjax.data.arrays import from_arrays
from nasjax.data.downloads import locate
from nasjax.data.images import Images
from nasjax.errors import InputError, require_positive

EMBEDDED = Path(__file__).parent / "embedded"


def _is_cifar(path: Path) -> bool:
    if path.is_dir():
        return bool(image_files.cifar_files(path))
    return path.name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def load_images(
    source: str | os.PathLike[str] = "digits",
    *,
    size: tuple[int, int] | None = None,
    longest_side: int | None = None,
    validation_share: float | None = None,
) -> Images:
    """Read labelled images.

    Args:
        source: A folder with a subfolder for each class, an `.npz` file, a folder of IDX files, a CIFAR archive,
            or a name: `digits` (embedded), `cifar10`, `cifar100` or `fashion-mnist` (downloaded).
        size: Resize to this (height, width).
        longest_side: Without a `size`, shrink the images until neither side is longer than this.
        validation_share: The share to hold out for validation, if the source has no such split.

    Returns:
        The images, split as by `from_arrays`.

    Example:
        >>> load_images("digits").shape
        (8, 8, 1)
    """
    require_positive(longest_side=longest_side)
    if size is not None:
        require_positive(height=size[0], width=size[1])
    path = EMBEDDED / "digits.npz" if source == "digits" and not Path(source).exists() else locate(source)
    if path.is_dir() and image_files.idx_files(path):
        arguments = image_files.read_idx_folder(path)
    elif _is_cifar(path):
        arguments = image_files.read_cifar(path)
    elif path.is_dir():
        arguments = image_folders.read_folder(path, size, longest_side)
    elif path.suffix.lower() == ".npz":
        arguments = image_files.read_npz(path)
    else:
        raise InputError(
            f"{path} is not a folder of images, an .npz file or a CIFAR archive. For text, add --space recurrent."
        )
    if size is None and longest_side is not None:
        shape = pixels.channels_last(arguments["images"], "the train images", arguments.get("channels_first")).shape
        size = pixels.fitted((shape[1], shape[2]), longest_side)
    deep = arguments.pop("deep", None)
    images = from_arrays(**arguments, size=size, validation_share=validation_share)
    return images if deep is None else dataclasses.replace(images, value_range=deep)
