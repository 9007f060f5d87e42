"""What a teacher adds to the winner's training: the user's unlabelled images, with its own labels."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np

from nasjax.data.array_files import read_unlabelled
from nasjax.data.entries import listing
from nasjax.data.folders import examples_among
from nasjax.data.images import Images, Split
from nasjax.data.seen import Home, Seen, are_faint
from nasjax.data.signatures import contents, signatures_of
from nasjax.errors import InputError, warn
from nasjax.models.inputs import as_images
from nasjax.pretrained.teacher import Teacher, features_of
from nasjax.spaces.blueprints import BLUEPRINTS
from nasjax.workflows.pretrained import probing
from nasjax.workflows.run import Lessons, Run, kept_once

_MOST_UNLABELLED, _MOST_LABELLED = 8000, 1500
#: The teacher's longer side, by whether it is a MobileNet. It enlarges images twofold at most.
_SIDES = {True: 192, False: 128}
#: Labelled images are repeated until they are this share of all.
_LABELLED_SHARE = 0.25


def _spread(count: int, most: int) -> np.ndarray:
    return np.arange(min(count, most)) * count // min(count, most)


def _read(path: Path, data: Images) -> tuple[np.ndarray, int]:
    """With how many there are in all."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() in (".npy", ".npz"):
        arrays = read_unlabelled(path)
        return as_images(arrays[_spread(count := len(arrays), _MOST_UNLABELLED)], data.shape, data.value_range), count
    with listing(path) as entries:
        if not (found := examples_among(entries)):
            raise InputError(f"Found no image files in {path}.")
        return as_images(
            [found[at] for at in _spread(len(found), _MOST_UNLABELLED)], data.shape, data.value_range
        ), len(found)


@kept_once
def unlabelled(run: Run) -> tuple[np.ndarray, Seen]:
    """Those that are new. A copy of a held-out image would make its score false."""
    images, count = _read(Path(run.config.unlabelled or ""), run.data)
    own = Seen.marked(signatures_of(images), np.zeros((len(images), 0)), ())
    is_new = Seen.of(run.data, run.data.classes).homes_of(own, are_faint(images)) == Home.NEW
    if not is_new.any():
        raise InputError(f"Every image in {run.config.unlabelled} is among the labelled ones, or a copy of one.")
    if count > is_new.sum():
        warn(
            f"The teacher labels {is_new.sum():,} of the {count:,} unlabelled images. It reads {_MOST_UNLABELLED:,} at"
            " most, and leaves out copies of labelled ones."
        )
    own = own.at(is_new).compact()
    return images[is_new], own._replace(homes=np.full_like(own.homes, Home.TRAIN))


def digest(run: Run) -> str:
    return hashlib.sha256(contents(unlabelled(run)[0]).tobytes()).hexdigest()


def lessons(run: Run, data: Images) -> Lessons:
    (images, seen), (known, labels), checkpoint = unlabelled(run), data.train, probing.checkpoint(run)
    scale = min(_SIDES[BLUEPRINTS[checkpoint.source].is_inverted] / max(data.shape[:2]), 2)
    height, width = (max(round(scale * side), 1) for side in data.shape[:2])
    rows = probing.sample_of(run, labels, _MOST_LABELLED)
    features = features_of(checkpoint, np.concatenate([known[rows], images]), (height, width))
    teacher = Teacher.of(features[: len(rows)], labels[rows], len(data.classes))
    targets = labels if labels.ndim > 1 else np.eye(len(data.classes), dtype=np.float32)[labels]
    repeats = max(round(_LABELLED_SHARE / (1 - _LABELLED_SHARE) * len(images) / len(labels)), 1)
    taught = Split(images, teacher.labels(features[len(rows) :]))
    train = Split(
        *(np.concatenate([*[own] * repeats, more]) for own, more in zip((known, targets), taught, strict=True))
    )
    return Lessons(dataclasses.replace(data, train=train), seen)
