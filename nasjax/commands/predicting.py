"""What `predict` gives: a row for each example, or for each stretch of long recordings."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nasjax.commands.earlier import load_model
from nasjax.data.array_files import read_unlabelled
from nasjax.data.entries import listing, warn_of_skipped
from nasjax.data.folders import images_among
from nasjax.data.recordings import files
from nasjax.data.recordings.recording import Recording
from nasjax.errors import InputError
from nasjax.importing import Late
from nasjax.models import inputs
from nasjax.models.model import Model
from nasjax.models.timeline import timeline
from nasjax.settings.flags import PathLike, as_path
from nasjax.storage.writing import Row, shortest

if TYPE_CHECKING:
    from nasjax.models.language_model import LanguageModel

#: A recording of more than so many times the model's length gets a timeline.
_LONG = 1.5


def _is_folder(path: Path) -> bool:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path.is_dir() or path.suffix.lower() == ".zip"


@contextlib.contextmanager
def images_at(path: Path) -> Iterator[Any]:
    """Give a list of the files, which stay readable meanwhile, or an array."""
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
        return [(str(files.file_of(take)), parts) for take, parts in zip(takes, found, strict=True)]
    if path.suffix.lower() not in (".npy", ".npz"):
        return [(str(path), inputs.recordings_of([path], model.signal, model.shape[2])[0])]
    arrays = read_unlabelled(path)
    found = inputs.recordings_of(model.prepare(arrays) if arrays.ndim == 4 else arrays, model.signal, model.shape[2])
    return [(f"{path}[{index}]", parts) for index, parts in enumerate(found)]


def _numbers(model: Model, values: Iterable[float], is_familiar: bool) -> Row:
    row: Row = {name: shortest(np.float32(value)) for name, value in zip(model.classes, values, strict=True)}
    return row | {"accepted": str(is_familiar).lower()} if model.familiar and "accepted" not in row else row


def _prediction(model: Model, outputs: np.ndarray, distance: float = 0.0) -> Row:
    if model.regresses:
        return _numbers(model, outputs, distance <= 1)
    row: Row = {
        "class": model.classes[outputs.argmax()],
        "probability": round(float(1 / np.exp(outputs - outputs.max()).sum()), 4),
    }
    if model.threshold is None:
        return row
    return row | {"accepted": str(row["probability"] >= model.threshold and distance <= 1).lower()}


def _stretches(model: Model, recording: Recording) -> Iterator[Row]:
    for start, end, label, confidence, accepted in timeline(model, recording):
        if model.regresses:
            yield {"start": start, "end": end} | _numbers(model, label.values(), accepted)
        else:
            yield {
                "start": start,
                "end": end,
                "class": label,
                "confidence": confidence,
                "accepted": str(accepted).lower(),
            }


def predict(folder: "PathLike | Model | LanguageModel", examples: PathLike | Sequence[PathLike]) -> list[Row]:
    """Classify images or signals with a trained model, or predict their numbers, or continue prompts.

    Args:
        folder: The run's folder, a `model.npz`, or a `Model`.
        examples: Files of examples, folders or `.zip` files of them, or an `.npy` or `.npz` of many. For a language
            model, the prompts themselves.

    Returns:
        A row for each example, or for each stretch of long recordings.
    """
    model = load_model(folder) if isinstance(folder, str | os.PathLike) else folder
    given = [examples] if isinstance(examples, str | os.PathLike) else examples
    if not isinstance(model, Model):
        return Late("nasjax.commands.language_model_use").predicted(model, given)
    if not (paths := list(map(as_path, given))):
        raise InputError("Give the images to classify, after the run's folder.")
    first = "image" if model.signal is None else "signal"
    first = f"{first} file" if model.regresses and first in model.classes else first
    if model.signal is None:
        return [
            {first: name, **_prediction(model, logits)} for path in paths for name, logits in _of_images(model, path)
        ]
    named = [take for path in paths for take in _recordings(model, path)]
    if any(
        len(parts) > 1 or len(parts[0].values) > _LONG * inputs.steps_of(parts[0], model.signal) for _, parts in named
    ):
        return [{first: name, **row} for name, parts in named for part in parts for row in _stretches(model, part)]
    takes = [parts[0] for _, parts in named]
    return [
        {first: name, **_prediction(model, logits, distance)}
        for (name, _), logits, distance in zip(named, model.logits(takes), model.distance(takes), strict=True)
    ]
