"""The rules by which earlier formats chose a source's examples and splits. Their runs go on with them unchanged."""

import dataclasses
import re
import statistics
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from nasjax.data import image_files, pixels
from nasjax.data.entries import is_stray
from nasjax.data.images import Images, Part, Split, channel_statistics, taken
from nasjax.data.labels import as_classes
from nasjax.data.rules import Rules
from nasjax.data.splits import MOST_HELD_OUT, SHARE, SPLIT_NAMES
from nasjax.errors import InputError

_EXTENSIONS = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm"}
_FILLERS = {"seg", "set", "data", "images", "split"}
_SIDE = 64
FORMAT_2 = Rules(near_copies=False, exact_labels=True, trusting=True)
FORMAT_1 = FORMAT_2._replace(whole=True)


def _held_out(labels: np.ndarray, share: float, original_counts: np.ndarray) -> np.ndarray:
    """The first of each class: at least one, but never a class's last."""
    left = np.bincount(labels, minlength=len(original_counts))
    wanted = np.minimum(np.maximum(np.rint(share * original_counts), 1), left - 1)
    order = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (np.cumsum(left) - left)[labels[order]]
    return rank < wanted[labels]


def from_parts(
    parts: Mapping[str, Part],
    classes: Sequence[str] | None,
    size: tuple[int, int] | None,
    channels_first: bool | None,
    validation_share: float | None,
) -> Images:
    arrays = {
        name: pixels.channels_last(part.examples, f"the {name} images", channels_first) for name, part in parts.items()
    }
    names, indices = as_classes({name: part.labels for name, part in parts.items()}, classes)
    span, splits = pixels.value_range(arrays["train"], "The train split"), {}
    for name, x in arrays.items():
        x = pixels.to_bytes(x, span, f"The {name} split")
        splits[name] = Split(pixels.resize(x, (size[0], size[1])) if size else x, indices[name])

    rng = np.random.default_rng(0)
    source, rest = splits["train"], rng.permutation(len(indices["train"]))
    if "validation" in splits:
        splits["validation"] = taken(splits["validation"], rng.permutation(len(indices["validation"])))
    for name in (name for name in ("test", "validation") if name not in splits):
        share = (name == "validation" and validation_share) or min(SHARE, MOST_HELD_OUT / len(rest))
        held = _held_out(source.labels[rest], share, np.bincount(source.labels))
        splits[name], rest = taken(source, rest[held]), rest[~held]
    train = taken(source, rest)
    return Images(train, splits["validation"], splits["test"], *channel_statistics(train.images), names, span)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_stray(path.name))


def _labelled_paths(folder: Path) -> list[tuple[Path, str]]:
    pairs = [
        (path, unicodedata.normalize("NFC", subfolder.name.encode(errors="replace").decode()))
        for subfolder in _subfolders(folder)
        for path in sorted(subfolder.rglob("*"))
        if path.suffix.lower() in _EXTENSIONS
        and path.is_file()
        and not any(map(is_stray, path.relative_to(folder).parts))
    ]
    if not pairs:
        raise InputError(f"Found no images in subfolders of {folder}, where this run's data was.")
    return pairs


def _split_folders(folder: Path) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    for path in _subfolders(folder):
        words = set(re.findall("[a-z0-9]+", path.name.lower())) - _FILLERS
        splits |= {split: path for split, names in SPLIT_NAMES.items() if len(words) == 1 and words <= set(names)}
    if "train" not in splits or not _subfolders(splits["train"]):
        return {"train": folder}
    return {"train": splits["train"]} | splits


def from_folder(
    folder: Path, size: tuple[int, int] | None, longest_side: int | None, validation_share: float | None
) -> Images:
    splits = {split: _labelled_paths(path) for split, path in _split_folders(folder).items()}
    found = [image_files.inspect(path, FORMAT_1) for path, _ in splits["train"]]
    if size is None:
        height, width = (statistics.median_low(sides) for sides in zip(*(each.size for each in found), strict=True))
        size = pixels.fitted((height, width), longest_side or _SIDE)
    channels = 1 if all(each.grey for each in found) else 3
    deep = pixels.deep_range([(each.levels[0], each.levels[-1]) for each in found if each.levels is not None])
    parts = {}
    for split, pairs in splits.items():
        images = [image_files.read_image(path, size, channels, deep, FORMAT_1).pixels for path, _ in pairs]
        parts[split] = Part(np.array(images), [name for _, name in pairs])
    data = from_parts(parts, None, None, False, validation_share)
    return data if deep is None else dataclasses.replace(data, value_range=deep)
