"""From arrays of images and labels to `Images`. Every reader ends here."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nasjax.data import limits, pixels
from nasjax.data.images import Images, Split
from nasjax.errors import InputError, require_fraction

_HELD_OUT = 0.15
_MOST_HELD_OUT = 10_000
_STATISTICS_BYTES = 2**25
_PROBED, _OTHER_SCALE = 1024, 20


def from_arrays(
    images: Any,
    labels: Any,
    *,
    validation: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
    classes: Sequence[str] | None = None,
    size: tuple[int, int] | None = None,
    channels_first: bool | None = None,
    validation_share: float | None = None,
) -> Images:
    """Prepare images for a search.

    A split that is not given is held out of the training images: 15% of each class, and at most 10,000
    images. The choice depends on the data alone, so every run and seed sees the same splits.

    Args:
        images: (count, height, width), or with channels first or last. Any numeric type and range.
        labels: Integers from any base, strings, or one-hot rows.
        validation: (images, labels) that score the candidates.
        test: (images, labels) for the final accuracy.
        classes: Names for the labels 0, 1, ...
        size: Resize to this (height, width).
        channels_first: Needed only where the shape leaves it in doubt.
        validation_share: Hold out this share for validation instead.

    Returns:
        The three splits as bytes, with the class names and the training pixels' statistics.

    Example:
        >>> data = from_arrays(np.random.default_rng(0).random((40, 3, 8, 8)), ["cat", "dog"] * 20)
        >>> data.shape, data.classes, len(data.validation.labels)
        ((8, 8, 3), ('cat', 'dog'), 6)
    """
    require_fraction(validation_share=validation_share)
    given = {"train": (images, labels), "validation": validation, "test": test}
    pairs = {name: pair for name, pair in given.items() if pair is not None}
    arrays = {name: pixels.channels_last(x, f"the {name} images", channels_first) for name, (x, _) in pairs.items()}
    names, indices = encode_labels({name: y for name, (_, y) in pairs.items()}, classes)
    limits_of_values = pixels.value_range(arrays["train"], "The train split")
    splits = {}
    for name, x in arrays.items():
        if len(x) != len(indices[name]):
            raise InputError(f"The {name} split has {len(x)} images but {len(indices[name])} labels.")
        _require_one_scale(arrays["train"], x, name)
        x = pixels.to_bytes(x, limits_of_values, f"The {name} split")
        splits[name] = Split(pixels.resize(x, (size[0], size[1])) if size else x, indices[name])
        if (shape := splits[name].images.shape[1:]) != (wanted := splits["train"].images.shape[1:]):
            raise InputError(f"The {name} images have shape {shape} but the train images {wanted}.")

    rng = np.random.default_rng(0)
    source, rest = splits["train"], rng.permutation(len(indices["train"]))
    if "validation" in splits:
        splits["validation"] = _take(splits["validation"], rng.permutation(len(indices["validation"])))
    for name in ("test", "validation"):
        if name not in splits:
            share = min(_HELD_OUT, _MOST_HELD_OUT / len(rest))
            if name == "validation" and validation_share:
                share = validation_share
            held = _held_out(source.labels[rest], share, np.bincount(source.labels))
            if not held.any():
                raise InputError(
                    f"There are too few images to hold out a {name} split. Give at least 3 for each class."
                )
            splits[name], rest = _take(source, rest[held]), rest[~held]
    train = _take(source, rest)
    sample = train.images[: max(1, _STATISTICS_BYTES // train.images[0].size)]
    mean = sample.mean(axis=(0, 1, 2), dtype=np.float64).astype(np.float32)
    std = sample.std(axis=(0, 1, 2), dtype=np.float64).astype(np.float32)
    return Images(train, splits["validation"], splits["test"], mean, np.maximum(std, 1), names, limits_of_values)


def _require_one_scale(train: np.ndarray, other: np.ndarray, name: str) -> None:
    low, high = float(train[:_PROBED].min()), float(train[:_PROBED].max())
    own_low, own_high = float(other[:_PROBED].min()), float(other[:_PROBED].max())
    narrow, wide = sorted((high - low, own_high - own_low))
    if 0 < narrow * _OTHER_SCALE < wide:
        raise InputError(
            f"The {name} images run from {own_low:g} to {own_high:g}, but the train images from {low:g} to {high:g}."
            " Put them on one scale."
        )


def _take(split: Split, index: np.ndarray) -> Split:
    return Split(np.ascontiguousarray(split.images[index]), split.labels[index])


def _held_out(labels: np.ndarray, share: float, original_counts: np.ndarray) -> np.ndarray:
    """A share of each class: at least one image, but never a class's last."""
    left = np.bincount(labels, minlength=len(original_counts))
    wanted = np.minimum(np.maximum(np.rint(share * original_counts), 1), left - 1)
    order = np.argsort(labels, kind="stable")
    rank = np.empty(len(labels), int)
    rank[order] = np.arange(len(labels)) - (np.cumsum(left) - left)[labels[order]]
    return rank < wanted[labels]


def _flat_labels(labels: Any, name: str) -> np.ndarray:
    labels = np.asarray(labels)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "buifU" or labels.ndim not in (1, 2):
        raise InputError(
            f"The {name} labels must be numbers, strings or one-hot rows, not {labels.dtype} {labels.shape}."
        )
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind == "U" or not (np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all()):
            raise InputError(
                f"The {name} labels have shape {labels.shape} but are not one-hot. Give one class an image."
            )
        return labels.argmax(axis=1)
    if labels.dtype.kind == "f" and not (np.isfinite(labels).all() and (labels == np.rint(labels)).all()):
        raise InputError(f"The {name} labels hold NaN or fractions. Only classification is supported.")
    return labels.reshape(-1) if labels.dtype.kind == "U" else labels.reshape(-1).astype(np.int64)


def encode_labels(
    labels: dict[str, Any], classes: Sequence[str] | None
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    """The class names in sorted order, and each split's labels as indices into them."""
    flat = {name: _flat_labels(values, name) for name, values in labels.items()}
    if classes is not None and flat["train"].dtype.kind != "U":
        names = _flat_labels(classes, "class").astype(str)
        if len(set(names)) < len(names):
            raise InputError("Two classes have the same name.")
        counted_from_one = flat["train"].min() == 1 and flat["train"].max() == len(names)
        base = 1 if counted_from_one else 0
        for name, values in flat.items():
            if values.dtype.kind == "U" or values.min() < base or values.max() - base >= len(names):
                raise InputError(
                    f"There are {len(names)} class names, but the {name} labels are not all indices of them."
                )
            flat[name] = names[values - base]
    known = np.unique(flat["train"])
    limits.check("classes", len(known), "The data")
    if len(known) < 2:
        raise InputError(f"Classification needs two classes or more, but the train split has {known.tolist()}.")
    for name, values in flat.items():
        if strangers := sorted(set(values.tolist()) - set(known.tolist())):
            raise InputError(f"The {name} split has classes that the train split lacks: {strangers[:5]}.")
    return tuple(map(str, known)), {
        name: np.searchsorted(known, values).astype(np.int32) for name, values in flat.items()
    }
