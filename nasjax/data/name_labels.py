"""Classes that are written in the names of files."""

import re
from collections.abc import Sequence

from nasjax.data.entries import Entry
from nasjax.errors import InputError, listed

#: Parts of a name vary apart from each other if they make so many times the names that the richest alone would.
_CROSSING = 1.5
#: What cameras and phones call their files.
_OF_CAMERAS = re.compile(r"(?i)_?(img|dsc[fn]?|pxl|vid|mov|gopr|dji|image|photo|screenshot)")


def _without_number(file: Entry) -> str:
    stem = file.name.partition(".")[0]
    return stem if file.name.count(".") > 1 else re.sub(r"(?<=\D)[-_ ]*\(?\d+\)?$", "", stem).rstrip("-_ ")


def _varying_parts(names: Sequence[Sequence[str]]) -> list[tuple[str, ...]]:
    return [own for own in zip(*names, strict=False) if len(set(own)) > 1]


def labels_in_names(files: Sequence[Entry]) -> list[str] | None:
    """`wave` from `wave.csv`, `wave_07.csv`, `sub-03_wave_2.csv` and Edge Impulse's `wave.2f9c.csv`."""
    names = list(map(_without_number, files))
    if len(set(names)) < 2 or not all(any(map(str.isalpha, name)) for name in names):
        return None
    if all(_OF_CAMERAS.fullmatch(re.sub(r"[-_ \d]+$", "", name)) for name in names):
        return None
    parts = [re.split(r"[-_ ]+", name) for name in names]
    # A number at the very start may be the class, as it is for spoken digits.
    words = [
        [part for at, part in enumerate(own) if not re.search(r"\d", part) or (at == 0 and part.isdecimal())]
        for own in parts
    ]
    shared = set.intersection(*map(set, words))
    bare = ["_".join(word for word in own if word not in shared) for own in words]
    if all(bare) and len(set(names)) > _CROSSING * len(set(bare)):
        names, parts = bare, [name.split("_") for name in bare]
    varying = _varying_parts(parts) if len(set(map(len, parts))) == 1 else []
    if varying and len(set(names)) > _CROSSING * max(len(set(own)) for own in varying):
        readings = ", or ".join(listed(sorted(set(own)), 3) for own in varying)
        raise InputError(
            f"The files' names can be read in several ways: the classes may be {readings}. Put each class's files in a"
            " subfolder named after it, or give --labels FILE.csv."
        )
    return names
