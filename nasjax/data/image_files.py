"""Readers of image data sets in one or a few files: `.npz`, IDX and CIFAR's binary form.

Each returns the keyword arguments of `from_arrays`.
"""

import math
import re
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from nasjax.data import limits
from nasjax.data.files import read_bytes
from nasjax.errors import InputError

SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "val", "valid", "dev"),
    "test": ("test", "testing", "t10k"),
}
_IMAGE_KEYS, _LABEL_KEYS = ("x", "images", "image", "data"), ("y", "labels", "label", "targets", "target")
_IDX_TYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_CIFAR_PIXELS = 3 * 32 * 32
_CIFAR_FILES = re.compile(r"(data_batch_\d|test_batch|train|test)\.bin|batches\.meta\.txt|fine_label_names\.txt")


def as_arguments(splits: dict[str, tuple[Any, Any]]) -> dict[str, Any]:
    images, labels = splits["train"]
    return {"images": images, "labels": labels} | {name: pair for name, pair in splits.items() if name != "train"}


def read_arrays(path: Path, limit: str = "bytes of decoded images") -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            limits.check(limit, sum(member.file_size for member in archive.infolist()), path)
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read {path} as an .npz of plain numbers and strings: {error}.") from None


def read_npz(path: Path) -> dict[str, Any]:
    arrays = {name.lower(): values for name, values in read_arrays(path).items()}

    def find(kinds: tuple[str, ...], split: str) -> np.ndarray | None:
        names = [name for kind in kinds for word in SPLIT_NAMES[split] for name in (f"{kind}_{word}", f"{word}_{kind}")]
        return next((arrays[name] for name in [*names, *(kinds if split == "train" else ())] if name in arrays), None)

    splits = {}
    for split in SPLIT_NAMES:
        images, labels = find(_IMAGE_KEYS, split), find(_LABEL_KEYS, split)
        if images is not None and labels is not None:
            splits[split] = images, labels
        elif split == "train" or images is not None or labels is not None:
            raise InputError(
                f"{path} needs the arrays x_{split} and y_{split}, but it holds {', '.join(arrays) or 'none'}."
            )
    return as_arguments(splits) | {"classes": arrays.get("classes", arrays.get("class_names"))}


def read_unlabelled(path: Path) -> np.ndarray:
    """The images of an `.npy` file, or of an `.npz`: its only array, or else its test images."""
    if path.suffix.lower() == ".npy":
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"Cannot read {path} as an .npy of plain numbers: {error}.") from None
    arrays = {name.lower(): values for name, values in read_arrays(path).items()}
    names = [form.format(kind) for form in ("{}_test", "test_{}", "{}") for kind in _IMAGE_KEYS]
    for name in arrays if len(arrays) == 1 else names:
        if name in arrays:
            return arrays[name]
    raise InputError(
        f"{path} needs one array, or one named x_test or images, but it holds {', '.join(arrays) or 'none'}."
    )


def read_idx(path: Path) -> np.ndarray:
    content = read_bytes(path, "bytes of decoded images")
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _IDX_TYPES or len(content) < 4 + 4 * content[3]:
        raise InputError(f"{path} is not an IDX file.")
    shape, dtype = np.frombuffer(content, ">u4", content[3], 4).tolist(), np.dtype(_IDX_TYPES[content[2]])
    start = 4 + 4 * len(shape)
    if len(content) - start != math.prod(shape) * dtype.itemsize:
        raise InputError(f"{path} is cut short or damaged: its size does not fit its shape, {tuple(shape)}.")
    return np.frombuffer(content, dtype, offset=start).reshape(shape)


def idx_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.iterdir()
        if re.fullmatch(r"[^.].*idx\d[-.]\w+(\.gz)?", path.name.lower()) and path.is_file()
    )


def read_idx_folder(folder: Path) -> dict[str, Any]:
    splits = {}
    for split, words in SPLIT_NAMES.items():
        own = [path for path in idx_files(folder) if set(words) & set(re.split(r"[-_.]", path.name.lower()))]
        pair = [[path for path in own if kind in path.name.lower()] for kind in ("images", "labels")]
        if any(len({path.name.removesuffix(".gz") for path in paths}) > 1 for paths in pair):
            raise InputError(f"{folder} holds several {split} sets. Keep one data set in a folder.")
        if all(pair):
            splits[split] = read_idx(pair[0][0]), read_idx(pair[1][0])
        elif split == "train" or own:
            raise InputError(
                f"{folder} needs both {split}-images-idx3-ubyte and {split}-labels-idx1-ubyte, plain or .gz."
            )
    return as_arguments(splits)


def cifar_files(folder: Path) -> list[Path]:
    return [path for path in [*folder.glob("*"), *folder.glob("cifar-*/*")] if _CIFAR_FILES.fullmatch(path.name)]


def _cifar_members(path: Path) -> dict[str, bytes]:
    if path.is_dir():
        return {file.name: read_bytes(file, "bytes in one record of an archive") for file in cifar_files(path)}
    members = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                if member.isfile() and _CIFAR_FILES.fullmatch(name := Path(member.name).name):
                    limits.check("bytes in one record of an archive", member.size, path)
                    members[name] = archive.extractfile(member).read()  # type: ignore[union-attr]
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"Cannot read {path} as a tar archive: {str(error).splitlines()[0]}") from None
    return members


def read_cifar(path: Path) -> dict[str, Any]:
    """The binary version of CIFAR-10 or CIFAR-100, as an archive or unpacked."""
    members = _cifar_members(path)
    hundred = "train.bin" in members
    train = ["train.bin"] if hundred else [f"data_batch_{number}.bin" for number in range(1, 6)]
    splits, record = {}, _CIFAR_PIXELS + 1 + hundred
    for split, names in (("train", train), ("test", ["test.bin" if hundred else "test_batch.bin"])):
        for name in names:
            if name not in members:
                raise InputError(
                    f"{path} lacks {name}. Use CIFAR's binary version; the Python one is pickled, and is not read."
                )
            if not members[name] or len(members[name]) % record:
                raise InputError(f"{name} in {path} is cut short or damaged.")
        records = np.frombuffer(b"".join(members[name] for name in names), np.uint8).reshape(-1, record)
        splits[split] = records[:, -_CIFAR_PIXELS:].reshape(-1, 3, 32, 32), records[:, int(hundred)]
    names_file = members.get("fine_label_names.txt" if hundred else "batches.meta.txt", b"")
    return as_arguments(splits) | {"classes": names_file.decode(errors="replace").split() or None}
