"""Turning labels, as people have them, into indices of classes or into numbers to predict."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from nasjax.data import limits
from nasjax.errors import InputError, listed

#: The names of the classes or of the numbers, and each split's labels.
Encoded = tuple[tuple[str, ...], dict[str, np.ndarray]]
#: Classes are unbalanced if one has more than this many times the examples of another.
_UNBALANCED = 2


def as_array(labels: ArrayLike, name: str) -> np.ndarray:
    try:
        labels = np.asarray(labels)
        if labels.dtype.kind == "O":
            labels = np.array(labels.tolist())
    except ValueError:
        raise InputError(f"The {name} labels differ in length. Give every example as many.") from None
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind not in "buifU" or labels.ndim not in (1, 2):
        raise InputError(
            f"The {name} labels must be numbers, strings or one-hot rows, not {labels.dtype} {labels.shape}."
        )
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError(f"The {name} labels hold NaN or infinity. Fill those in, or drop their examples.")
    return labels


def are_fractional(labels: ArrayLike) -> bool:
    labels = as_array(labels, "train")
    return labels.dtype.kind == "f" and bool((labels != np.rint(labels)).any())


def counts_if_unbalanced(labels: np.ndarray, classes: int) -> np.ndarray | None:
    """Count each class's examples, as at least 1. Return None for balanced classes, and for numbers."""
    counts = None if labels.ndim > 1 else np.maximum(np.bincount(labels, minlength=classes), 1)
    return counts if counts is not None and counts.max() > _UNBALANCED * counts.min() else None


def is_one_hot(rows: np.ndarray) -> bool:
    return rows.dtype.kind != "U" and bool(np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all())


def _flat(labels: ArrayLike, name: str) -> np.ndarray:
    labels = as_array(labels, name)
    if labels.ndim == 2 and labels.shape[1] > 1:
        if not is_one_hot(labels):
            raise InputError(
                f"The {name} labels have shape {labels.shape} but are not one-hot. Give one class an example, or add"
                " --regress to predict several numbers."
            )
        return labels.argmax(axis=1)
    if are_fractional(labels):
        raise InputError(f"The {name} labels hold fractions, but the train labels are classes. Or add --regress.")
    return labels.reshape(-1) if labels.dtype.kind == "U" else labels.reshape(-1).astype(np.int64)


def as_columns(labels: Mapping[str, ArrayLike], regress: bool) -> dict[str, np.ndarray]:
    """Bring each split's labels to (count,) classes, or to (count, numbers) float32."""
    columns = {split: (_as_floats if regress else _flat)(values, split) for split, values in labels.items()}
    for split, values in columns.items():
        if regress and (count := values.shape[1]) != (wanted := columns["train"].shape[1]):
            raise InputError(f"The {split} examples have {count} numbers each, but the train examples {wanted}.")
    return columns


def as_classes(labels: Mapping[str, ArrayLike], classes: Sequence[str] | None) -> Encoded:
    """Return the class names in sorted order, and each split's (count,) indices into them."""
    flat = as_columns(labels, False)
    if classes is not None and flat["train"].dtype.kind != "U":
        names = _flat(classes, "class").astype(str)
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
    limits.check("classes", len(known), "The data", "To predict numbers, add --regress.")
    if len(known) < 2:
        raise InputError(f"Classification needs two classes or more, but the train split has {known.tolist()}.")
    for name, values in flat.items():
        if strangers := sorted(set(values.tolist()) - set(known.tolist())):
            raise InputError(f"The {name} split has classes that the train split lacks: {strangers[:5]}.")
    indices = {name: np.searchsorted(known, values).astype(np.int32) for name, values in flat.items()}
    return tuple(map(str, known)), indices


def _as_floats(values: ArrayLike, split: str) -> np.ndarray:
    values = as_array(values, split)
    try:
        values = as_array(values.astype(np.float64), split)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"--regress needs numbers as labels, but in the {split} split: {error}.") from None
    if np.abs(values).max(initial=0) > np.finfo(np.float32).max:
        raise InputError(f"The {split} labels are too large for float32. Give them in a larger unit.")
    return (values[:, None] if values.ndim == 1 else values).astype(np.float32)


def as_numbers(labels: Mapping[str, ArrayLike], names: Sequence[str] | None) -> Encoded:
    """Return a name for each number to predict, and each split's (count, numbers) float32 values."""
    numbers = as_columns(labels, True)
    wanted = numbers["train"].shape[1]
    if names is None:
        names = ["value"] if wanted == 1 else [f"value_{index}" for index in range(wanted)]
    if len(set(names)) != len(names) or len(names) != wanted:
        raise InputError(f"Each example has {wanted} numbers, which need as many distinct names, not {len(names)}.")
    for name, column in zip(names, numbers["train"].T, strict=True):
        if len(np.unique(column)) < 2:
            raise InputError(f"Every train example has the same {name}, so there is nothing to predict.")
    return tuple(map(str, names)), numbers


def as_classes_of(labels: ArrayLike, names: Sequence[str] | None, classes: Sequence[str]) -> np.ndarray:
    """Turn labels into indices of a model's `classes`. `names` are the source's names for its labels 0, 1, ..."""
    flat = _flat(labels, "given")
    if names is not None and flat.dtype.kind != "U":
        source_names = _flat(names, "class").astype(str)
        flat = flat - (flat.min() > 0 and flat.max() == len(source_names))
        if flat.min() < 0 or flat.max() >= len(source_names):
            raise InputError(f"There are {len(source_names)} class names, but the labels are not all indices of them.")
        flat = source_names[flat]
    distinct, inverse = np.unique(flat.astype(str), return_inverse=True)
    places = {name: place for place, name in enumerate(classes)}
    if strangers := [name for name in distinct.tolist() if name not in places]:
        raise InputError(f"The model has no class {listed(strangers)}. Its classes are {listed(classes, 10)}.")
    return np.array([places[name] for name in distinct.tolist()])[inverse]


def as_numbers_of(labels: ArrayLike, names: Sequence[str] | None, outputs: Sequence[str]) -> np.ndarray:
    """Turn labels into (count, numbers) values in the order of a model's `outputs`."""
    numbers = _as_floats(labels, "given")
    if names is not None and set(outputs) <= set(map(str, names)):
        return numbers[:, [list(map(str, names)).index(name) for name in outputs]]
    if numbers.shape[1] != len(outputs) or (names is not None and len(outputs) > 1):
        present = f"{numbers.shape[1]} numbers each" if names is None else listed(names)
        raise InputError(f"The model predicts {listed(outputs)}, but the examples have {present}.")
    return numbers


def r_squared(predicted: np.ndarray, true: np.ndarray) -> float:
    """Compute R² of (count, numbers) predictions, averaged over the numbers."""
    predicted, true = predicted.astype(float), true.astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        by_number = 1 - np.square(predicted - true).mean(axis=0) / true.var(axis=0)
    return float(np.where(true.var(axis=0) > 0, by_number, 0).mean())
