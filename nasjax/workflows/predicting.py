"""What `predict` prints: a row for each example, or for each stretch of long recordings."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from nasjax.data.array_files import read_unlabelled
from nasjax.data.entries import listing, warn_of_skipped
from nasjax.data.folders import images_among
from nasjax.data.recordings import files
from nasjax.data.recordings.recording import Recording
from nasjax.errors import InputError
from nasjax.models import inputs
from nasjax.models.model import Model
from nasjax.models.timeline import timeline
from nasjax.storage.writing import Row, shortest

#: A recording of more than so many times the model's length gets a timeline.
_LONG = 1.5


def _is_folder(path: Path) -> bool:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path.is_dir() or path.suffix.lower() == ".zip"


@contextlib.contextmanager
def images_at(path: Path) -> Iterator[Any]:
    """A list of the files, which stay readable meanwhile, or an array."""
    if _is_folder(path):
        with listing(path) as entries:
            if not (found := images_among(entries)):
                raise InputError(f"Found no image files in {path}.")
            warn_of_skipped(entries, found, "images")
            yield found
    else:
        yield read_unlabelled(path) if path.suffix.lower() in (".npy", ".npz") else [path]


def _of_images(model: Model, path: Path) -> Iterator[tuple[str, np.ndarray]]:
    with images_at(path) as found:
        logits = model.logits(found)
    names = map(str, found) if isinstance(found, list) else (f"{path}[{index}]" for index in range(len(logits)))
    return zip(names, logits, strict=True)


def _recordings(model: Model, path: Path) -> list[tuple[str, list[Recording]]]:
    assert model.signal is not None
    if _is_folder(path):
        with listing(path) as entries:
            if not (takes := files.takes_of(recordings := files.recordings_among(entries))):
                raise InputError(f"Found no sound files, and no .npy or .csv files, in {path}.")
            warn_of_skipped(entries, recordings, "signals")
            found = files.recordings_for(takes, model.signal, model.shape[2])
        return [(str(files.file_of(take)), own) for take, own in zip(takes, found, strict=True)]
    if path.suffix.lower() not in (".npy", ".npz"):
        return [(str(path), inputs.recordings_of([path], model.signal, model.shape[2])[0])]
    arrays = read_unlabelled(path)
    found = inputs.recordings_of(model.prepare(arrays) if arrays.ndim == 4 else arrays, model.signal, model.shape[2])
    return [(f"{path}[{index}]", own) for index, own in enumerate(found)]


def _prediction(model: Model, outputs: np.ndarray) -> Row:
    if model.regresses:
        return dict(zip(model.classes, map(shortest, outputs), strict=True))
    row: Row = {"class": model.classes[outputs.argmax()], "probability": round(float(softmax(outputs).max()), 4)}
    return row if model.threshold is None else row | {"accepted": str(row["probability"] >= model.threshold).lower()}


def _stretches(model: Model, recording: Recording) -> Iterator[Row]:
    for start, end, label, confidence, accepted in timeline(model, recording):
        if model.regresses:
            yield {"start": start, "end": end} | {name: shortest(np.float32(value)) for name, value in label.items()}
        else:
            yield {
                "start": start,
                "end": end,
                "class": label,
                "confidence": confidence,
                "accepted": str(accepted).lower(),
            }


def rows_for(model: Model, paths: Sequence[Path]) -> list[Row]:
    first = "image" if model.signal is None else "signal"
    first = f"{first} file" if model.regresses and first in model.classes else first
    if model.signal is None:
        return [{first: name, **_prediction(model, own)} for path in paths for name, own in _of_images(model, path)]
    named = [each for path in paths for each in _recordings(model, path)]
    if any(len(own) > 1 or len(own[0].values) > _LONG * inputs.steps_of(own[0], model.signal) for _, own in named):
        return [{first: name, **row} for name, own in named for each in own for row in _stretches(model, each)]
    outputs = model.logits([own[0] for _, own in named])
    return [{first: name, **_prediction(model, own)} for (name, _), own in zip(named, outputs, strict=True)]
