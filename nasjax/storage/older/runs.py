"""A run of formats 1 to 3 whose examples today's reader does not give again."""

import shutil
from pathlib import Path

from nasjax.data import loading
from nasjax.data.reading import Asked

_OF_THE_WINNER = ("model.npz", "seen.npz", "calibration.npz", "curves.csv", "checkpoints/final-*")


def may_have_read(directory: Path, asked: Asked | None) -> bool:
    """Whether the run's data may be this source, although no earlier format's rules give its fingerprint.

    The rules for arrays are known in full. For a finished run, a file that is newer than its model is other data.
    """
    if asked is None or not loading.is_of_files(asked):
        return False
    return not (model := directory / "model.npz").exists() or all(_are_older(model, asked).values())


def _are_older(model: Path, asked: Asked) -> dict[str, bool]:
    source, written = Path(asked.source).expanduser(), model.stat().st_mtime
    with loading.entries_of(source, asked.reading) as entries:
        files = {entry.path: Path(entry.place) if isinstance(entry.place, str) else source for entry in entries}
    return {name: file.stat().st_mtime <= written for name, file in files.items()}


def files_before(model: Path, asked: Asked) -> set[str]:
    """Name the source's files that were there when the model was written."""
    return (
        {name for name, is_older in _are_older(model, asked).items() if is_older}
        if loading.is_of_files(asked)
        else set()
    )


def set_winner_aside(directory: Path) -> Path:
    """Move what was trained on the lost splits, since it may have seen today's test examples. Give its new place."""
    aside = directory / "checkpoints" / "earlier"
    aside.mkdir(exist_ok=True)
    for path in (path for pattern in _OF_THE_WINNER for path in directory.glob(pattern)):
        path.rename(aside / path.name)
    if (result := directory / "result.json").exists():
        shutil.copy(result, aside)
    return aside
