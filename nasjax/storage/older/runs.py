"""Going on with a run of formats 1 to 3 whose splits cannot be recovered."""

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
    if not (model := directory / "model.npz").exists():
        return True
    source = Path(asked.source).expanduser()
    with loading.entries_of(source, asked.reading) as entries:
        files = [Path(entry.place) if isinstance(entry.place, str) else source for entry in entries]
    return all(file.stat().st_mtime <= model.stat().st_mtime for file in files)


def set_winner_aside(directory: Path) -> Path:
    """Move what was trained on the lost splits, since it may have seen today's test examples. Give its new place."""
    aside = directory / "checkpoints" / "earlier"
    aside.mkdir(exist_ok=True)
    for path in (path for pattern in _OF_THE_WINNER for path in directory.glob(pattern)):
        path.rename(aside / path.name)
    if (result := directory / "result.json").exists():
        shutil.copy(result, aside)
    return aside
